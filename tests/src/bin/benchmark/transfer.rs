//! Workspace transfer beside `rsync` over a new ssh connection, with the same tree and the same sshd.
//!
//! Ours is timed from the box by a stored checkpoint, and to a new box by a whole `move`. To a warm box it is the steps
//! of a move that carry files, since the others start a worker and hand a session over.

use std::{fs, path::Path, time::Duration};

use outrigger_protocol::control::SessionRef;
use outrigger_tests::rig::{Project, Relay, Rig, Sshd, shell_word};

use crate::{
    fixtures,
    probe::{memory, move_to, peak_memory, timed, transfer_to},
    report::{Report, Target, medians},
};

const EDIT_TEN: &str = "find . -type f | sort | awk 'NR % 997 == 1' | head -10 | while read -r f; do echo x >> \"$f\"; done";
const EDIT_INSIDE: &str =
    "head -c 1000000 /dev/urandom | dd of=big bs=1M seek=500 conv=notrunc status=none";

struct Bench {
    rig: Rig,
    sshd: Sshd,
    relay: Relay,
}

/// One tree on both sides, for both tools.
struct Pair<'a> {
    bench: &'a Bench,
    /// A profile, and the port that it dials.
    route: (&'static str, u16),
    anchor: Project,
    copy: Project,
}

pub async fn measure(report: &mut Report, runs: u32, real: Option<&Path>) {
    let rig = Rig::new().await;
    let sshd = Sshd::start(&rig.scratch, "").await;
    let relay = Relay::to(sshd.address).await;
    rig.configure(&sshd.profile("near", sshd.address.port()));
    rig.configure(&sshd.profile("far", relay.address.port()));
    rig.serve().await;
    // Puts the bundle on the host, as rsync is there already.
    rig.run("first", &rig.plain_project("first"), "near", "hello")
        .await;
    rig.cli(["sessions", "delete", "first", "--discard"])
        .await
        .ok();
    let bench = Bench { rig, sshd, relay };
    let rig = &bench.rig;
    let near = ("near", bench.sshd.address.port());
    let far = ("far", bench.relay.address.port());
    let quicker = |times: f64, of| Target::Within {
        times: 1.0 / times,
        of,
    };

    let mut trees = vec![(
        "generated",
        fixtures::sources(rig, "generated", 20_000, 3000),
    )];
    if let Some(real) = real {
        trees.push(("real", rig.empty_project("real")));
        // Without ignore files, so that both tools move the same files.
        trees[1].1.sh(&format!(
            "cp -a {}/. . && find . -name .gitignore -delete",
            shell_word(real)
        ));
    }
    for (name, tree) in &trees {
        let mut samples = Vec::new();
        for _ in 0..runs {
            let pair = bench.pair(tree, near).await;
            let timings = [
                pair.out("-a").await,
                pair.back("true").await,
                pair.back(EDIT_TEN).await,
            ];
            samples.push(
                [
                    &timings[..],
                    &[pair.again("true").await, pair.again(EDIT_TEN).await],
                ]
                .concat()
                .concat(),
            );
            pair.remove().await;
        }
        let samples: Vec<[f64; 10]> = samples
            .into_iter()
            .map(|run| run.try_into().expect("five pairs"))
            .collect();
        let rows = [
            ("cold", 2.0),
            ("back_unchanged", 5.0),
            ("back_10_files", 5.0),
            ("out_unchanged", 5.0),
            ("out_10_files", 5.0),
        ];
        for ((row, times), pair) in rows.into_iter().zip(medians(&samples).chunks(2)) {
            report.row(
                &format!("sync_{name}_{row}"),
                pair[0],
                "ms",
                quicker(times, pair[1]),
            );
        }
    }

    bench
        .relay
        .delay(Duration::from_millis(50), Some(100_000_000));
    let mut samples = Vec::new();
    for _ in 0..runs {
        let pair = bench.pair(&trees[trees.len() - 1].1, far).await;
        samples.push(pair.out("-az").await);
        pair.remove().await;
    }
    let [ours, theirs] = medians(&samples);
    report.row("sync_cold_over_link", ours, "ms", quicker(1.0, theirs));
    bench.relay.delay(Duration::ZERO, None);

    let big = rig.empty_project("big");
    big.sh("head -c 1000000000 /dev/urandom > big");
    let pair = bench.pair(&big, far).await;
    pair.out("-a").await;
    let wire = || bench.relay.bytes_to_server() + bench.relay.bytes_to_client();
    let mut samples = Vec::new();
    for _ in 0..runs {
        pair.edit_far_side(EDIT_INSIDE).await;
        let before = wire();
        let ours = pair.checkpoint().await;
        samples.push([
            (wire() - before) as f64 / 1e6,
            ours,
            pair.rsync_back().await,
        ]);
    }
    let [sent, ours, theirs] = medians(&samples);
    report.row("sync_1mb_in_1gb_wire", sent, "MB", Target::AtMost(8.0));
    report.row("sync_1mb_in_1gb", ours, "ms", quicker(1.0, theirs));
    pair.remove().await;
    big.sh("rm big");

    let mut scales = Vec::new();
    for files in [20_000, 200_000] {
        let tree = fixtures::sources(rig, &format!("scale{files}"), files, 300);
        let mut samples = Vec::new();
        for _ in 0..runs {
            rig.restart().await;
            let idle = memory(rig.gateway().pid());
            let pair = bench.pair(&tree, near).await;
            let took = move_to(rig, "s", "near").await;
            samples.push([
                took,
                (peak_memory(rig.gateway().pid()) - idle) * 1024.0 * 1.024 / files as f64,
            ]);
            pair.remove().await;
        }
        scales.push(medians(&samples));
    }
    report.row(
        "sync_cold_200000_files",
        scales[1][0],
        "ms",
        Target::Within {
            times: 12.0,
            of: scales[0][0],
        },
    );
    report.row(
        "sync_memory_a_file",
        scales[1][1],
        "kB",
        Target::AtMost(1.0),
    );
}

impl Bench {
    async fn pair(&self, tree: &Project, route: (&'static str, u16)) -> Pair<'_> {
        self.rig.run("s", tree, "local", "hello").await;
        tree.sh("sync");
        Pair {
            bench: self,
            route,
            anchor: self.rig.anchor("s").await,
            copy: self.rig.empty_project("copy"),
        }
    }
}

/// A pair of figures is our milliseconds and then rsync's.
impl Pair<'_> {
    async fn out(&self, flags: &str) -> [f64; 2] {
        self.beside_rsync(move_to(&self.bench.rig, "s", self.route.0).await, flags)
            .await
    }

    async fn beside_rsync(&self, ours: f64, flags: &str) -> [f64; 2] {
        self.anchor.sh("sync");
        let theirs = self.rsync(flags, &format!("./ {}", self.remote())).await;
        self.anchor.sh("sync");
        [ours, theirs]
    }

    /// Edits both far copies, once rsync's near one is up to date.
    async fn edit_far_side(&self, edit: &str) {
        self.rsync_back().await;
        self.on_box().await.sh(edit);
        self.copy.sh(&format!("{edit}; sync"));
    }

    async fn back(&self, edit: &str) -> [f64; 2] {
        self.edit_far_side(edit).await;
        [self.checkpoint().await, self.rsync_back().await]
    }

    async fn again(&self, edit: &str) -> [f64; 2] {
        move_to(&self.bench.rig, "s", "local").await;
        self.anchor.sh(edit);
        self.beside_rsync(transfer_to(&self.bench.rig, "s", self.route.0).await, "-a")
            .await
    }

    async fn checkpoint(&self) -> f64 {
        let mut client = self.bench.rig.changes();
        timed(async {
            client
                .create_checkpoint(SessionRef {
                    session: "s".into(),
                })
                .await
                .expect("a checkpoint")
        })
        .await
    }

    /// Into a second copy on this side, since writing to the anchor would be a divergence.
    async fn rsync_back(&self) -> f64 {
        let mirror = self.bench.rig.scratch.path("mirror");
        self.rsync("-a", &format!("{} {}/", self.remote(), shell_word(mirror)))
            .await
    }

    async fn rsync(&self, flags: &str, paths: &str) -> f64 {
        let Sshd {
            identity_file,
            folder,
            host_key,
            ..
        } = &self.bench.sshd;
        let known = folder.join("known");
        let key = identity_file.display();
        let port = self.route.1;
        self.bench
            .rig
            .scratch
            .write(&known, format!("[127.0.0.1]:{port} {host_key}\n"));
        let ssh = format!(
            "ssh -F /dev/null -i {key} -p {port} -o UserKnownHostsFile={}",
            known.display()
        );
        timed(async {
            self.anchor.sh(&format!(
                "rsync {flags} --exclude /.git -e {} {paths}",
                shell_word(ssh)
            ))
        })
        .await
    }

    fn remote(&self) -> String {
        format!("{}@127.0.0.1:{}/", self.bench.sshd.user, self.copy.dir())
    }

    async fn on_box(&self) -> Project {
        let id = self
            .bench
            .rig
            .session("s")
            .await
            .placement
            .expect("a placement")
            .environment_id;
        let folders = fs::read_dir(self.bench.sshd.home.join("boxes"))
            .expect("boxes")
            .flatten()
            .map(|it| it.path());
        let folder = { folders }
            .find(|path| path.to_string_lossy().ends_with(&id))
            .expect("the box's folder");
        self.bench.rig.folder(folder.join("workspace"))
    }

    async fn remove(self) {
        self.bench
            .rig
            .cli(["sessions", "delete", "s", "--discard"])
            .await
            .ok();
        for folder in [self.copy.path, self.bench.rig.scratch.path("mirror")] {
            fs::remove_dir_all(folder).ok();
        }
    }
}
