//! What every provider must do, checked through the real Gateway.

use std::{fs, path::PathBuf};

use outrigger_tests::rig::{Link, Relay, Rig, Signal, Sshd, built, until};

use super::*;

/// A provider, as seen from outside the Gateway. The rig has it as the profile `p`.
pub trait Subject {
    /// One name for each lease that exists, whoever made it.
    async fn leases(&self) -> Vec<String>;
    /// While false, no box takes a new connection, and the provider answers nothing that it can avoid.
    fn set_reachable(&self, reachable: bool);
    /// Ends a lease behind the Gateway's back.
    async fn lose(&self, rig: &Rig, lease: &str);
}

pub async fn conforms(rig: &Rig, subject: &impl Subject) {
    let seen = rig.home().join("failpoints/seen");
    rig.scratch.make_dir(&seen);
    let database = || {
        names_in(&rig.home())
            .into_iter()
            .filter(|name| name.starts_with("gateway.db"))
    };
    let forget_all = || database().for_each(|name| fs::remove_file(rig.home().join(name)).unwrap());

    // A Gateway with another database is another Gateway. Its lease must last to the end.
    rig.serve().await;
    create_box(rig, "p").await.unwrap();
    rig.kill().await;
    forget_all();
    let foreign = subject.leases().await;
    assert_eq!(foreign.len(), 1);
    let own = async || {
        Vec::from_iter(
            subject
                .leases()
                .await
                .into_iter()
                .filter(|lease| !foreign.contains(lease)),
        )
    };

    // A crash before the reply is stored: `provision` is repeated, and the same lease is adopted.
    rig.serve().await;
    arm(rig, "provider.provision.after");
    let project = rig.plain_project("app");
    let prompt = running("echo kept > ~/marker");
    let _asking = rig.spawn([
        "run",
        "--detach",
        "--name",
        "s",
        "--on",
        "p",
        "--dir",
        project.dir(),
        &prompt,
    ]);
    rig.gateway().wait().await;
    let first = own().await;
    assert_eq!(first.len(), 1);
    rig.serve().await;
    rig.completed("s").await;
    assert_eq!(own().await, first);

    // Unknown is not gone.
    rig.kill().await;
    subject.set_reachable(false);
    fs::remove_file(seen.join("provider.inspect.after")).ok();
    rig.serve().await;
    for _ in 0..2 {
        until("the provider has been asked", || {
            fs::remove_file(seen.join("provider.inspect.after")).is_ok()
        })
        .await;
    }
    subject.set_reachable(true);
    has_all(&exec(rig, "s", "cat ~/marker").await, &["kept"]);

    // Gone is gone, and counts as destroyed.
    subject.lose(rig, &first[0]).await;
    states_become(rig, &["destroyed"]).await;

    // A crash before the proof is stored: `destroy` is repeated.
    let id = create_box(rig, "p").await.unwrap().id;
    arm(rig, "provider.destroy.after");
    destroy_box(rig, &id).await.unwrap_err();
    rig.gateway().wait().await;
    assert_eq!(own().await, [""; 0]);
    rig.serve().await;
    states_become(rig, &["destroyed"; 2]).await;

    // A database restored from before a lease was made: the sweep takes that lease, and no other.
    rig.kill().await;
    let backup: Vec<_> = database()
        .map(|name| (fs::read(rig.home().join(&name)).unwrap(), name))
        .collect();
    rig.serve().await;
    create_box(rig, "p").await.unwrap();
    rig.kill().await;
    forget_all();
    backup
        .into_iter()
        .for_each(|(bytes, name)| rig.scratch.write(&rig.home().join(name), bytes));
    rig.serve().await;
    has_all(
        &states_become(rig, &["destroyed"; 3]).await[2].error,
        &["sweep"],
    );
    assert_eq!(subject.leases().await, foreign);
}

/// The providers whose leases are folders.
struct Folders {
    folder: PathBuf,
    /// What carries SSH to the host, if there is one.
    relay: Option<Relay>,
    /// A program that must work for the provider to answer.
    program: Option<PathBuf>,
}

impl Folders {
    async fn on_host(rig: &Rig, sshd: &Sshd, provider: &str) -> Self {
        let relay = Relay::to(sshd.address).await;
        rig.configure(
            &sshd
                .profile("p", relay.address.port())
                .replace("static-ssh", provider),
        );
        Self {
            folder: sshd.home.join("boxes"),
            relay: Some(relay),
            program: None,
        }
    }
}

impl Subject for Folders {
    async fn leases(&self) -> Vec<String> {
        names_in(&self.folder)
            .into_iter()
            .filter(|name| name != "bundles")
            .collect()
    }

    fn set_reachable(&self, reachable: bool) {
        if let Some(relay) = &self.relay {
            return relay.set(if reachable { Link::Up } else { Link::Down });
        }
        let sockets = names_in(&self.folder)
            .into_iter()
            .map(|name| self.folder.join(name).join("ssh.sock"));
        for path in sockets.chain(self.program.clone()) {
            let away = path.with_added_extension("away");
            if reachable {
                fs::rename(away, path)
            } else {
                fs::rename(path, away)
            }
            .unwrap();
        }
    }

    async fn lose(&self, rig: &Rig, lease: &str) {
        // This removes a plain folder too, and a worker that outlives its folder is then ended by hand.
        let workers = rig.workers();
        rig.scratch.run(
            rig.scratch
                .command(built("worker-svc"))
                .args(["sandbox", "down"])
                .arg(self.folder.join(lease)),
        );
        workers
            .iter()
            .for_each(|worker| worker.signal(Signal::KILL));
    }
}

#[tokio::test]
async fn sandbox_conforms() {
    let rig = Rig::new().await;
    rig.unconfigure("profiles.sandbox");
    rig.configure("default_placement = 'p'\nprofiles.p.provider = 'sandbox'");
    conforms(
        &rig,
        &Folders {
            folder: rig.home().join("boxes"),
            relay: None,
            program: None,
        },
    )
    .await;
}

#[tokio::test]
async fn sandbox_on_a_host_conforms() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    conforms(&rig, &Folders::on_host(&rig, &sshd, "sandbox").await).await;
}

#[tokio::test]
async fn static_ssh_conforms() {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    conforms(&rig, &Folders::on_host(&rig, &sshd, "static-ssh").await).await;
}

#[tokio::test]
async fn the_example_plugin_conforms() {
    let rig = Rig::new().await;
    let folder = rig.scratch.path("machines");
    let worker = rig.scratch.path("worker");
    std::os::unix::fs::symlink(built("worker-svc"), &worker).unwrap();
    rig.configure(&format!(
        "[profiles.p]\nprovider = 'command'\n[profiles.p.settings]\ncommand = ['{}/../deploy/plugins/example.py']\n\
         options = {{ folder = '{}', worker = '{}' }}\nprobe = {{ egress = [], metadata = [] }}",
        env!("CARGO_MANIFEST_DIR"),
        folder.display(),
        worker.display(),
    ));
    conforms(
        &rig,
        &Folders {
            folder,
            relay: None,
            program: Some(worker),
        },
    )
    .await;
}
