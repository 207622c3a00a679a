//! A real OpenSSH server on loopback, whose account has a scratch home.
//!
//! The rig listens, and gives each connection to an `sshd -i`, so no port is guessed and a changed key or option
//! holds from the next connection.

use std::{
    fs,
    net::SocketAddr,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
};

use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use super::{Rig, Scratch, command::text};

/// Dropping it stops new connections. Open ones end with the rig.
pub struct Sshd {
    pub address: SocketAddr,
    pub user: String,
    /// The client's private key.
    pub identity_file: PathBuf,
    /// The server's public key, as `ssh-ed25519 AAAA...`.
    pub host_key: String,
    /// Holds `sshd_config`, `host` (the server's key), `authorized_keys` and `log`.
    pub folder: PathBuf,
    /// The account's `HOME`, where its commands start. The profile keeps boxes in its `boxes` folder.
    pub home: PathBuf,
    _accepting: AbortOnDropHandle<()>,
}

impl Rig {
    /// Starts a server, and adds a `static-ssh` profile of this name for it.
    pub async fn static_ssh(&self, profile: &str) -> Sshd {
        let sshd = Sshd::start(&self.scratch, "").await;
        self.configure(&sshd.profile(profile, sshd.address.port()));
        sshd
    }
}

impl Scratch {
    /// Makes a key pair of a type such as `ed25519` at this path, and gives the public key.
    pub fn ssh_key(&self, path: &Path, kind: &str) -> String {
        self.run(
            self.command("ssh-keygen")
                .args(["-q", "-t", kind, "-N", "", "-C", "", "-f"])
                .arg(path),
        );
        text(&path.with_added_extension("pub")).trim().into()
    }
}

impl Sshd {
    /// `options` are `sshd_config` lines, which win over the rig's own.
    pub async fn start(scratch: &Arc<Scratch>, options: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = listener.local_addr().expect("its address");
        let folder = scratch.path(format!("sshd{}", address.port()));
        let home = folder.join("home");
        let identity_file = folder.join("client");
        scratch.make_dir(&home);
        let host_key = scratch.ssh_key(&folder.join("host"), "ed25519");
        scratch.write(
            &folder.join("authorized_keys"),
            scratch.ssh_key(&identity_file, "ed25519") + "\n",
        );
        let at = folder.display();
        let tmp = scratch.path("tmp");
        // sshd starts a command in the account's real home, whatever HOME says, so a forced command leaves it.
        let config = format!(
            "{options}\nHostKey {at}/host\nAuthorizedKeysFile {at}/authorized_keys\nStrictModes no\nUsePAM no\n\
             PasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\n\
             SetEnv HOME={at}/home TMPDIR={}\nForceCommand cd && exec /bin/sh -c \"$SSH_ORIGINAL_COMMAND\"\n",
            tmp.display()
        );
        scratch.write(&folder.join("sshd_config"), config);
        if rustix::process::geteuid().is_root() {
            fs::create_dir_all("/run/sshd").expect("the empty folder that sshd needs as root");
        }
        let user = scratch
            .run(scratch.command_as_caller("id").arg("-un"))
            .trim()
            .into();
        let accepting = tokio::spawn(accept(listener, scratch.clone(), folder.clone()));
        Self {
            address,
            user,
            identity_file,
            host_key,
            folder,
            home,
            _accepting: AbortOnDropHandle::new(accepting),
        }
    }

    /// TOML for a `static-ssh` profile that dials this port: the server's own, or a relay's.
    pub fn profile(&self, name: &str, port: u16) -> String {
        let Self {
            user,
            identity_file,
            host_key,
            home,
            ..
        } = self;
        format!(
            "[profiles.{name}]\nprovider = 'static-ssh'\n[profiles.{name}.settings]\nhost = '127.0.0.1'\n\
             port = {port}\nuser = '{user}'\nidentity_file = '{}'\nhost_key = '{host_key}'\n\
             directory = '{}/boxes'\n",
            identity_file.display(),
            home.display()
        )
    }

    pub fn log(&self) -> String {
        text(&self.folder.join("log"))
    }
}

async fn accept(listener: TcpListener, scratch: Arc<Scratch>, folder: PathBuf) {
    let mut servers = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let stream = stream.into_std().expect("a socket");
        stream.set_nonblocking(false).expect("a socket");
        let socket = OwnedFd::from(stream);
        let mut command = scratch.command_as_caller("/usr/sbin/sshd");
        command
            .arg("-i")
            .arg("-f")
            .arg(folder.join("sshd_config"))
            .arg("-E")
            .arg(folder.join("log"));
        command
            .stdin(socket.try_clone().expect("a descriptor"))
            .stdout(socket)
            .stderr(Stdio::null());
        let mut server = tokio::process::Command::from(command)
            .spawn()
            .expect("sshd starts");
        servers.spawn(async move { server.wait().await });
        while servers.try_join_next().is_some() {}
    }
}
