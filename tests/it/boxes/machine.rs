//! A machine of the test's own: network, mount and process namespaces with a private `/etc`, and the account `box`.
//!
//! Its network holds nothing but the test's web server, so it may probe, and change its firewall and its sudoers.

use std::{
    io::Write,
    os::fd::OwnedFd,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use outrigger_tests::rig::{Running, Scratch, Signal};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

/// The `probe` setting: the web server's two ports stand for the internet and for a metadata service.
pub const PROBES: &str = "{ egress = ['192.0.2.1:80'], metadata = ['192.0.2.1:8169'] }";

const SSHD_CONFIG: &str = "HostKey /etc/outrigger/host_key\nAuthorizedKeysFile /etc/outrigger/authorized_keys\n\
                           PasswordAuthentication no\nStrictModes no\n";

pub struct Machine {
    /// On the test's loopback, and carried to the machine's port 2222.
    pub port: u16,
    pub host_key: String,
    pub identity_file: PathBuf,
    /// While false, new connections are closed at once.
    pub answers: Arc<AtomicBool>,
    world: Running,
    _carrying: AbortOnDropHandle<()>,
}

/// Whether machines can be made. Only root can give one several accounts and a working sudo.
pub fn available() -> bool {
    let root = rustix::process::geteuid().is_root();
    if !root {
        // `deploy/test.sh` looks for this line. It goes past the harness, which hides what a passing test prints, and in
        // one write, so that no other test's output splits it.
        let line = format!(
            "NOT RUN, because it needs root: {}\n",
            std::thread::current().name().unwrap_or_default()
        );
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
    root
}

impl Machine {
    /// `prepare` is shell that runs as root before the server starts. `files` replace those in /etc/outrigger.
    pub async fn start(scratch: &Arc<Scratch>, prepare: &str, files: &[(String, String)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let folder = scratch.path(format!("machine{port}"));
        scratch.write(&folder.join("prepare"), prepare);
        scratch.write(&folder.join("ssh/sshd_config"), SSHD_CONFIG);
        let host_key = scratch.ssh_key(&folder.join("ssh/host_key"), "ed25519");
        let identity_file = folder.join("client");
        scratch.write(
            &folder.join("ssh/authorized_keys"),
            scratch.ssh_key(&identity_file, "ed25519") + "\n",
        );
        files
            .iter()
            .for_each(|(name, content)| scratch.write(&folder.join("ssh").join(name), content));
        let mut command = scratch.command_as_caller("unshare");
        command.args(["--net", "--mount", "--pid", "--mount-proc", "--kill-child"]);
        command
            .args(["/bin/sh", "-c", include_str!("machine.sh"), "machine"])
            .arg(&folder);
        let world = scratch.spawn(command);
        world.shows("ready\n").await;
        let answers = Arc::new(AtomicBool::new(true));
        let carrying = tokio::spawn(carry(
            listener,
            scratch.clone(),
            world.pid(),
            answers.clone(),
        ));
        Self {
            port,
            host_key,
            identity_file,
            answers,
            world,
            _carrying: AbortOnDropHandle::new(carrying),
        }
    }

    /// TOML for a profile that reaches it as a spare host.
    pub fn profile(&self, name: &str, provider: &str) -> String {
        let Self {
            port,
            host_key,
            identity_file,
            ..
        } = self;
        format!(
            "[profiles.{name}]\nprovider = '{provider}'\n[profiles.{name}.settings]\nhost = '127.0.0.1'\nport = {port}\n\
             user = 'box'\nidentity_file = '{}'\nhost_key = '{host_key}'\n",
            identity_file.display()
        )
    }

    /// Shell that runs the words after it inside the machine, as its account.
    pub fn enter(&self) -> String {
        let namespaces = format!("/proc/{}/ns", self.world.pid());
        format!(
            "nsenter --mount={namespaces}/mnt --pid={namespaces}/pid_for_children nsenter --net=/run/netns/box \
             setpriv --reuid=1000 --regid=1000 --clear-groups --no-new-privs"
        )
    }

    /// A path of the machine's, as seen from here.
    pub fn path(&self, inside: &str) -> PathBuf {
        format!("/proc/{}/root{inside}", self.world.pid()).into()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.world.signal(Signal::KILL);
    }
}

async fn carry(listener: TcpListener, scratch: Arc<Scratch>, world: u32, answers: Arc<AtomicBool>) {
    let mut carriers = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        if answers.load(Relaxed) {
            stream.set_nodelay(true).unwrap();
            let stream = stream.into_std().unwrap();
            stream.set_nonblocking(false).unwrap();
            let mut command = tokio::process::Command::from(scratch.command_as_caller("nsenter"));
            command.arg(format!("--net=/proc/{world}/ns/net")).args([
                "busybox",
                "nc",
                "192.0.2.2",
                "2222",
            ]);
            command
                .stdin(OwnedFd::from(stream.try_clone().unwrap()))
                .stdout(OwnedFd::from(stream));
            let mut carrier = command.kill_on_drop(true).spawn().unwrap();
            carriers.spawn(async move { carrier.wait().await });
        }
    }
}
