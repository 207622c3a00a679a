//! How soon a new session can use its project's dependencies.

use std::{env, path::Path};

use outrigger_tests::rig::{Project, Rig, shell_word};

use super::{at_home, first_command, first_commands, lending_rig};
use crate::{
    fixtures,
    report::{Report, Target, median, medians},
};

const DEPENDENCY_FILES: usize = 50_000;
const SESSIONS_AT_ONCE: usize = 16;
const INSTALL: &str = "npm ci --offline --no-audit --no-fund";
/// Node takes longer to start than a box does, so the shell alone reads an installed file.
const USE_PACKAGES: &str = "test -s node_modules/.package-lock.json";

pub async fn with_many_files(report: &mut Report, runs: u32) {
    let rig = lending_rig().await;
    rig.serve().await;
    let empty = fixtures::repository(&rig, "empty", 10);
    let project = fixtures::repository(&rig, "app", 10);
    project.write("package.json", "{}");
    project.write(".gitignore", "node_modules\n");
    project.commit("Use Node");
    fixtures::sources(&rig, "app/node_modules", DEPENDENCY_FILES, 2000);
    project.sh("sync");

    let read = format!(
        "test -s node_modules/{}",
        fixtures::path(DEPENDENCY_FILES - 1)
    );
    let first_ever = first_command(&rig, &project, &read).await;
    let mut samples = Vec::new();
    for _ in 0..runs {
        let without = first_command(&rig, &empty, "true").await;
        samples.push([without, first_command(&rig, &project, &read).await]);
    }
    let [without, with] = medians(&samples);
    report.row(
        "ready_50000_files_first_ever",
        first_ever,
        "ms",
        Target::None,
    );
    report.row("ready_50000_files", with, "ms", within(2.0, without));
}

/// `checkout` has a `package-lock.json` whose packages are all in the caller's npm cache.
pub async fn with_a_real_project(report: &mut Report, runs: u32, checkout: &Path) {
    let rig = lending_rig().await;
    let default_cache = || env::home_dir().expect("a home").join(".npm").into();
    let cache = env::var_os("NPM_CONFIG_CACHE").unwrap_or_else(default_cache);
    rig.scratch.set_variable("NPM_CONFIG_CACHE", cache);
    rig.configure(&format!("projects.'~/fresh'.setup = '{INSTALL}'"));
    rig.serve().await;
    let installed = clone(&rig, checkout, "installed");
    installed.sh(INSTALL);
    let fresh = clone(&rig, checkout, "fresh");

    let first_ever = first_command(&rig, &installed, USE_PACKAGES).await;
    let with_set_up = first_command(&rig, &fresh, USE_PACKAGES).await;
    let by_hand = format!("git worktree add -q --detach ../tree && cd ../tree && {INSTALL}");
    let mut samples = Vec::new();
    for _ in 0..runs {
        let worktree = at_home(&installed, &by_hand);
        installed.sh("git worktree remove --force ../tree; sync");
        let lent = first_command(&rig, &installed, USE_PACKAGES).await;
        let from_snapshot = first_command(&rig, &fresh, USE_PACKAGES).await;
        samples.push([worktree, lent, from_snapshot]);
    }
    let [worktree, lent, from_snapshot] = medians(&samples);
    let quicker = within(1.0 / 20.0, worktree);
    report.row("ready_lent_first_ever", first_ever, "ms", Target::None);
    report.row("ready_lent", lent, "ms", quicker);
    report.row("ready_with_set_up", with_set_up, "ms", Target::None);
    report.row("ready_from_snapshot", from_snapshot, "ms", quicker);

    at_once(report, &rig, &installed, lent).await;
}

async fn at_once(report: &mut Report, rig: &Rig, project: &Project, alone: f64) {
    let names: Vec<_> = (0..SESSIONS_AT_ONCE).map(|it| format!("s{it}")).collect();
    let together = first_commands(rig, &names, project, USE_PACKAGES).await;
    let target = within(SESSIONS_AT_ONCE as f64, alone);
    report.row("ready_16_at_once", together, "ms", target);

    // On the host, a box's workspace folder holds only what it does not share.
    let kibibytes = |folder: &Project, paths: &str| -> f64 {
        let count = format!("{{ du -skc {paths} 2>/dev/null || :; }} | tail -1 | cut -f1");
        folder.sh(&count).trim().parse().expect("a size")
    };
    let dependencies = kibibytes(project, "node_modules");
    let boxes = rig.lookout.leases().into_iter();
    let own = boxes.map(|it| kibibytes(&rig.folder(it.folder), "workspace/node_modules home"));
    let percent = median(own) / dependencies * 100.0;
    report.row("ready_disk_for_each", percent, "%", Target::AtMost(2.0));
}

fn clone(rig: &Rig, checkout: &Path, name: &str) -> Project {
    let project = rig.empty_project(name);
    let from = shell_word(checkout.join(".git"));
    project.sh(&format!("cp -r {from} .git; git checkout -q -- ."));
    project
}

fn within(times: f64, of: f64) -> Target {
    Target::Within { times, of }
}
