//! The SSH connections to one box, and where our things are on it.
//!
//! The first connection is handed to each tunnel in turn. The second carries workspace transfer and other commands.

use std::sync::{Arc, Weak};

use outrigger_protocol::reconnect::Backoff;
use parking_lot::Mutex;
use tokio::time::{Duration, Instant};

use super::{Error, access, access::Access, hygiene, hygiene::Found, install};
use gateway_domain::environment::Lease;
use gateway_provider::{Job, shell};
use gateway_ssh::{Connection, Exec};
use gateway_support::failpoint;

/// What a folder's path may take of the 107 bytes of a socket address, leaving room for the socket's name.
const MAX_SOCKET_FOLDER: usize = 90;
/// How long a new box has to start answering, and the first and longest waits between tries.
const BOOT_TIME: Duration = Duration::from_mins(3);
const BOOT_WAITS: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(2));

pub struct Link {
    pub access: Arc<Access>,
    pub lease: Lease,
    /// The operation id, which names the box's folder.
    name: String,
    first: Mutex<Option<Arc<Connection>>>,
    second: tokio::sync::Mutex<Option<Arc<Connection>>>,
    open: Mutex<Vec<Weak<Connection>>>,
    site: Mutex<Option<Arc<Site>>>,
}

/// What bootstrap found. Every path is the box's word, and is only ever sent back to it, quoted.
pub struct Site {
    pub runtime: String,
    pub hash: String,
    pub folder: String,
    pub sockets: String,
    pub home: String,
    pub found: Vec<Found>,
    worker: String,
}

impl Site {
    /// A script that runs the worker in the box's folder, with `$D` set. `args` is shell text.
    pub fn script(&self, before: &str, args: &str) -> String {
        let folder = shell::quote(&self.folder);
        let worker = shell::quote(&self.worker);
        format!("D={folder}; cd \"$D\" || exit 127\n{before}\nexec {worker} {args}")
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Folder {
    Make,
    MustExist,
}

impl Link {
    pub fn new(access: Arc<Access>, lease: Lease, name: String) -> Self {
        let (first, second, open, site) = Default::default();
        Self {
            access,
            lease,
            name,
            first,
            second,
            open,
            site,
        }
    }

    /// Sets up a new box, giving it time to boot. `doubt` is told why, each time that it does not answer.
    pub async fn bootstrap<F: Future<Output = ()>>(
        &self,
        doubt: impl Fn(String) -> F,
    ) -> Result<Arc<Site>, Error> {
        let deadline = Instant::now() + BOOT_TIME;
        let mut wait = Backoff::new(BOOT_WAITS.0, BOOT_WAITS.1);
        loop {
            match self.try_bootstrap().await {
                Err(Error::Ssh(error)) if error.is_connection() && Instant::now() < deadline => {
                    doubt(gateway_text::chain(&error)).await
                }
                result => return result,
            }
            wait.wait().await;
        }
    }

    /// Dials both connections at once, and sets the box up over the one that the first tunnel will take.
    async fn try_bootstrap(&self) -> Result<Arc<Site>, Error> {
        let first = async {
            let connection = self.take_first().await?;
            let site = self.settle(&connection, Folder::Make).await?;
            *self.first.lock() = Some(connection);
            Ok(site)
        };
        // The order matters: a connection left over from provisioning goes to the one with more to do.
        let (site, _) = futures_util::future::try_join(first, self.second()).await?;
        Ok(site)
    }

    /// Has both connections ready for the next session, and gives one whose closing tells of trouble.
    pub async fn stand_by(&self) -> Result<Arc<Connection>, Error> {
        let (first, second) =
            futures_util::future::try_join(self.take_first(), self.second()).await?;
        *self.first.lock() = Some(first);
        Ok(second)
    }

    pub async fn take_first(&self) -> Result<Arc<Connection>, Error> {
        let waiting = self
            .first
            .lock()
            .take()
            .filter(|connection| !connection.is_closed());
        match waiting {
            Some(connection) => Ok(connection),
            None => self.dial().await,
        }
    }

    pub async fn second(&self) -> Result<Arc<Connection>, Error> {
        let mut second = self.second.lock().await;
        match &*second {
            Some(connection) if !connection.is_closed() => Ok(connection.clone()),
            _ => Ok(second.insert(self.dial().await?).clone()),
        }
    }

    pub async fn exec_on(&self, connection: &Arc<Connection>, script: &str) -> Result<Exec, Error> {
        let exec = self
            .access
            .dialer
            .exec(&self.lease.route, connection, script)
            .await
            .map_err(Error::Ssh)?;
        self.track(exec.connection());
        Ok(exec)
    }

    /// Starts the worker with these arguments on the second connection.
    pub async fn start_worker(&self, before: &str, args: &str) -> Result<Exec, Error> {
        let connection = self.second().await?;
        let script = self.site(&connection).await?.script(before, args);
        self.exec_on(&connection, &script).await
    }

    pub async fn run_worker(&self, args: &str) -> Result<String, Error> {
        access::finish(self.start_worker("", args).await?)
            .await
            .map_err(Error::Ssh)
    }

    /// Looks at the box again if this process has not yet, which also brings its bundle up to date.
    pub async fn site(&self, connection: &Arc<Connection>) -> Result<Arc<Site>, Error> {
        let known = self.site.lock().clone();
        match known {
            Some(site) => Ok(site),
            None => self.settle(connection, Folder::MustExist).await,
        }
    }

    /// Takes note of a failure: a command that failed may mean that our files have been disturbed.
    pub fn learn_from(&self, error: &Error) {
        if matches!(error, Error::Ssh(gateway_ssh::Error::Command { .. })) {
            *self.site.lock() = None;
        }
    }

    pub fn disconnect(&self) {
        for connection in self
            .open
            .lock()
            .drain(..)
            .filter_map(|connection| connection.upgrade())
        {
            connection.close("the Gateway closed it");
        }
    }

    async fn dial(&self) -> Result<Arc<Connection>, Error> {
        failpoint!("environment.dial.before");
        let connection = self
            .access
            .dialer
            .connect(&self.lease.route)
            .await
            .map_err(Error::Ssh)?;
        failpoint!("environment.dial.after");
        self.track(&connection);
        Ok(connection)
    }

    fn track(&self, connection: &Arc<Connection>) {
        let mut open = self.open.lock();
        let connection = Arc::downgrade(connection);
        open.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&connection));
        open.push(connection);
    }

    async fn settle(
        &self,
        connection: &Arc<Connection>,
        folder: Folder,
    ) -> Result<Arc<Site>, Error> {
        let check = if folder == Folder::Make {
            ""
        } else {
            r#"[ -d "$D" ] || { echo "gone=$D"; exit; }"#
        };
        let sockets = self
            .lease
            .sockets
            .as_ref()
            .map_or(r#""$D/run""#.into(), |(path, _)| shell::quote(path));
        let script = format!(
            r#"{check}
LC_ALL=C; S={sockets}; [ ${{#S}} -le {MAX_SOCKET_FOLDER} ] || S=/tmp/outrigger-$NAME
mkdir -p -m 700 "$D" "$D/workspace" "$S" && ln -sf "$W" "$D/worker" || exit
[ -O "$S" ] && [ ! -L "$S" ] || {{ echo "$S belongs to another account" >&2; exit 1; }}
printf 'sockets=%s\n%s\n' "$S" "$LOOK""#
        );
        let job = Job {
            directory: self.lease.directory.as_deref(),
            name: &self.name,
            script: &script,
            input: "",
        };
        let bundles = &self.access.bundles;
        let mut script = install::script(bundles.all().await?, job, self.lease.worker.as_deref());
        if folder == Folder::MustExist && job.directory.is_some() {
            // Installing would make the missing folders on a disk that is only unmounted, and then find the lease gone.
            let unseen = r#"[ -x "${1%/*}/" ] || { echo "failed=${1%/*} is missing; is its disk mounted?"; exit; }"#;
            script.insert_str(0, &format!("{}{unseen}\n", shell::places(job.directory)));
        }
        failpoint!("environment.bootstrap.before");
        let mut exec = self.exec_on(connection, &script).await?;
        let install::Installed {
            runtime,
            hash,
            place,
            worker,
        } = install::converse(bundles, &mut exec, "").await?;
        let output = access::finish(exec).await.map_err(Error::Ssh)?;
        failpoint!("environment.bootstrap.after");
        let value = |key| shell::values(&output, key).next().map(str::to_owned);
        if let Some(folder) = value("gone") {
            return Err(Error::FolderGone(gateway_text::one_line(&folder, 200)));
        }
        let site = Arc::new(Site {
            runtime,
            hash,
            worker,
            folder: format!("{place}/{}", self.name),
            sockets: value("sockets").unwrap_or_default(),
            home: value("home").unwrap_or_default(),
            found: hygiene::parse(&output),
        });
        *self.site.lock() = Some(site.clone());
        Ok(site)
    }
}
