//! `static-ssh`: a lease is a private folder in an account on an existing host.
//!
//! It isolates nothing, so it is for development only. In its scripts, `$B` is the folder that
//! holds all of our files, and `$D` is the lease's folder within it.

use async_trait::async_trait;
use gateway_domain::environment::{Lease, Route};
use outrigger_protocol::ids::EnvironmentId;

use crate::{
    context::{HostScript, ProviderContext},
    contract::{Presence, Provider},
    error::Error,
    operation::Operation,
    remote_host::RemoteHost,
    settings::BadSetting,
    shell,
};

pub fn new(settings: toml::Table) -> Result<Box<dyn Provider>, BadSetting> {
    let remote = RemoteHost::new(settings)?;
    Ok(Box::new(StaticSsh { remote }))
}

struct StaticSsh {
    remote: RemoteHost,
}

/// Prints whether the lease's folder exists, or nothing if it cannot tell. The folder counts as
/// gone only if `$B` can be searched, or if `$B` is missing from a parent that can. When that
/// parent is missing too, a disk may merely be unmounted.
const INSPECT: &str = r#"
if [ -d "$D" ]; then echo is=alive
elif [ -x "$B" ] || { [ ! -e "$B" ] && [ -x "${B%/*}/" ]; }; then echo is=gone
fi"#;

/// Stops the lease's worker and removes its folders. `$D/worker` is a link that bootstrap makes. If
/// it cannot be run (status 126 or 127), then it has started nothing that needs stopping.
const REMOVE: &str = r#"
[ -d "$D" ] || continue
"$D/worker" run --state "$D/state" --stop || [ $? -ge 126 ] || exit
rm -rf "$D" 2>/dev/null || { chmod -R u+rwx "$D"; rm -rf "$D"; } || exit
rm -rf "/tmp/outrigger-${D##*/}" || exit
echo removed=yes"#;

/// Ends the worker of a lease whose folder someone else has removed. The script finds the worker by
/// its arguments and sends it USR1, on which a worker ends its commands and itself. The brackets
/// keep grep from matching its own arguments.
const END_STRAY_WORKER: &str = r#"
for try in 1 2 3 4 5 6 7 8 9 10; do
found=
for file in $(grep -ls "/$NAME/stat[e]" /proc/[0-9]*/cmdline); do
case $(tr '\0' ' ' <"$file") in *" run --state "*"/$NAME/state --detached "*) ;; *) continue ;; esac
found=${file#/proc/}; found=${found%/*}
kill -s USR1 "$found"; kill -s CONT "$found"
done
[ -n "$found" ] || exit 0
sleep 1
done
echo "the box's folder is gone, but its worker (process $found) still runs" >&2; exit 1"#;

#[async_trait]
impl Provider for StaticSsh {
    async fn provision(
        &self,
        context: &ProviderContext,
        operation: &Operation,
    ) -> Result<Lease, Error> {
        let name = operation.to_string();
        let route = self.remote.route();
        let script = r#"mkdir -p -m 700 "$D""#;
        let job = HostScript {
            directory: self.remote.directory.as_deref(),
            name: &name,
            script,
            input: "",
        };
        let (directory, _stdout) = context.hosts.run_with_worker(&route, job).await?;
        Ok(Lease {
            directory: Some(directory),
            ..Lease::new(name, route)
        })
    }

    async fn inspect(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        lease: &Lease,
    ) -> Result<Presence, Error> {
        let place = shell::quote(lease.directory.as_deref().unwrap_or_default());
        let script = format!("B={place}; D=$B/{operation}{INSPECT}");
        let output = context.hosts.run(&lease.route, &script).await?;

        match shell::values(&output, "is").next() {
            Some("alive") => Ok(Presence::Alive),
            Some("gone") => Ok(Presence::Gone),
            _ => Err(Error::Unknown(format!(
                "the lease's folder on {} cannot be read",
                self.remote.host.name
            ))),
        }
    }

    async fn destroy(
        &self,
        context: &ProviderContext,
        operation: &Operation,
        _: Option<&Lease>,
    ) -> Result<(), Error> {
        let script = format!("D=$B/{operation}{REMOVE}");
        let output = self.remote.in_each_place(context, &script).await?;

        let found_folder = shell::values(&output, "removed").next().is_some();
        if !found_folder {
            let script = format!("NAME={operation}{END_STRAY_WORKER}");
            context.hosts.run(&self.remote.route(), &script).await?;
        }
        Ok(())
    }

    async fn list(&self, context: &ProviderContext) -> Result<Vec<EnvironmentId>, Error> {
        self.remote.list(context, "").await
    }

    fn not_isolated(&self) -> Option<&'static str> {
        Some("static-ssh runs in an ordinary account, with its files and its network")
    }

    fn host(&self) -> Option<Route> {
        Some(self.remote.route())
    }

    fn is_paid(&self) -> bool {
        false
    }
}
