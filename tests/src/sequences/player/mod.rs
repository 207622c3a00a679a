//! Plays one sequence, and after each step compares what the Gateway holds and shows with the oracle.
//!
//! Commands whose exit code matters go through the CLI. The rest use the control API, which saves a process.

mod applying;
mod deleting;
mod history;
mod publishing;
mod working;

use std::{collections::BTreeSet, fs};

use outrigger_protocol::control::{DiffRequest, SessionRef};
use serde_json::Value;

use self::applying::Applies;
use super::{
    files::{self, Description, Files, assert_same},
    lane::{Lane, PROFILES},
    oracle::Oracle,
    report::Tally,
    scripts::{self, Edited},
    steps::{Action, Edit, Sequence},
};
use crate::rig::{Output, Project, within};

pub struct Player<'a> {
    lane: &'a mut Lane,
    session: String,
    project: Project,
    anchor: Project,
    oracle: Oracle,
    /// The user's folder as they, or an apply, last left it.
    checkout: Checkout,
    applies: Applies,
    /// The number of the step that is being played. It makes that step's lines unique.
    step: usize,
    /// The step's failpoint, until it is set.
    kill_at: Option<String>,
    is_deleted: bool,
    tally: Tally,
}

struct Checkout {
    files: Files,
    /// The bytes of the index, HEAD and the user's branch.
    git_files: [Option<Vec<u8>>; 3],
}

impl Checkout {
    fn read(project: &Project) -> Self {
        let git_files = [".git/index", ".git/HEAD", ".git/refs/heads/main"];
        Self {
            files: files::read(&project.path),
            git_files: git_files.map(|it| fs::read(project.path.join(it)).ok()),
        }
    }
}

impl<'a> Player<'a> {
    /// Panics at the first check that fails.
    pub async fn play(lane: &'a mut Lane, sequence: &Sequence) -> Tally {
        let mut player = Self::start(lane, sequence).await;
        for step in &sequence.steps {
            player.step += 1;
            player.lane.doing =
                format!("step {} of {}: {step:?}", player.step, sequence.steps.len());
            player.kill_at = step.kill_at.clone();
            player.act(&step.action).await;
            if player.is_deleted {
                break;
            }
            player.check().await;
        }
        player.lane.doing = "the final delete".into();
        player.kill_at = None;
        player.finish().await;
        player.lane.clean_up(&player.session).await;
        player.tally
    }

    async fn start(lane: &'a mut Lane, sequence: &Sequence) -> Self {
        lane.sessions_made += 1;
        lane.doing = "the first turn".into();
        let session = format!("s{}", lane.sessions_made);
        let project = lane.project(&session, sequence.git);
        let prepared = Edited::parse(&project.sh(&scripts::edit(&sequence.before, "user-0", "")));
        let checkout = Checkout::read(&project);
        let mut oracle = Oracle::new(prepared.after);
        let placement = if sequence.starts_on_box {
            oracle.enter_box();
            PROFILES[0]
        } else {
            "local"
        };
        lane.rig
            .create(
                &session,
                &project,
                placement,
                &working::prompt(&sequence.first_turn, 0, &oracle),
            )
            .await;
        let mut player = Self {
            anchor: lane.rig.anchor(&session).await,
            applies: Applies::new(&oracle.start.files),
            lane,
            session,
            project,
            oracle,
            checkout,
            step: 0,
            kill_at: None,
            is_deleted: false,
            tally: Tally::default(),
        };
        player.tally.count(if sequence.git {
            "session: in a git checkout"
        } else {
            "session: in a plain folder"
        });
        player.finish_turn().await;
        player.check().await;
        player
    }

    async fn act(&mut self, action: &Action) {
        match action {
            Action::Turn(edits) => self.turn(edits).await,
            Action::EditCheckout(edits) => self.edit_checkout(edits),
            Action::EditAnchor(edits) => self.edit_anchor(edits),
            Action::CheckOutBranch => self.check_out_branch(),
            Action::MoveToLocal => self.move_to_local().await,
            Action::MoveToBox { unless_on_one } => self.move_to_box(*unless_on_one).await,
            Action::Reclaim => self.reclaim().await,
            Action::Restore(back) => self.restore(*back).await,
            Action::Resolve(side) => self.resolve(*side).await,
            Action::Apply {
                markers,
                rolls_back,
            } => {
                let options: &[&str] = if *markers { &["--markers"] } else { &[] };
                self.apply(options, *rolls_back).await;
            }
            Action::Undo => self.undo().await,
            Action::Publish { with_my_changes } => self.publish(*with_my_changes).await,
            Action::Delete => self.delete().await,
            Action::Kill => {
                self.lane.rig.restart().await;
                self.tally.count("kill: between steps");
            }
        }
    }

    fn edit_checkout(&mut self, edits: &[Edit]) {
        let edited = Edited::parse(&self.project.sh(&scripts::edit(
            edits,
            &format!("user-{}", self.step),
            "",
        )));
        self.checkout = Checkout::read(&self.project);
        if !edited.done.is_empty() {
            self.tally.count("user: edits the checkout");
        }
        if edited.before.head != edited.after.head {
            self.tally.count("user: commits");
        }
    }

    fn check_out_branch(&mut self) {
        let add = format!(
            "git worktree add -q ../linked outrigger/{} 2>/dev/null && echo done || :",
            self.session
        );
        if !self.project.sh(&add).is_empty() {
            self.tally.count("user: checks out the session branch");
        }
    }

    /// The checks that hold after every step.
    async fn check(&mut self) {
        self.check_checkout();
        self.oracle
            .check_anchor(&Description::parse(&self.anchor.sh(&scripts::describe())));
        self.check_diff().await;
        self.check_divergence().await;
    }

    #[track_caller]
    fn check_checkout(&self) {
        let found = Checkout::read(&self.project);
        assert_same(
            &found.files,
            &self.checkout.files,
            "checkout_is_yours: the user's files changed",
        );
        assert!(
            found.git_files == self.checkout.git_files,
            "checkout_is_yours: the user's index or HEAD changed"
        );
    }

    async fn check_diff(&mut self) {
        let mut client = self.lane.rig.changes();
        let request = DiffRequest {
            session: self.session.clone(),
            ..DiffRequest::default()
        };
        let mut parts = answer("diff", client.diff(request)).await;
        let mut patch = Vec::new();
        while let Some(part) = parts.message().await.expect("the whole patch arrives") {
            patch.extend(part.data);
        }
        let shown = self.lane.patched(&self.oracle.start.files, &patch);
        // With no box, the manual leaves open at which checkpoint an edit of the anchor starts to show.
        if self.oracle.on_box.is_none() && shown != self.oracle.adopted.files {
            self.oracle.save();
        }
        assert_same(
            &shown,
            &self.oracle.adopted.files,
            "review_is_what_ships: `diff` does not show the work",
        );

        let changes = answer("diff --stat", client.get_changes(self.reference())).await;
        let paths = changes
            .files
            .into_iter()
            .flat_map(|file| [file.path, file.old_path]);
        let listed: BTreeSet<String> = paths.filter(|path| !path.is_empty()).collect();
        let changed = files::changed(&self.oracle.start.files, &shown);
        assert!(
            listed == changed,
            "reports_are_true: `diff --stat` lists the wrong files\n{listed:?}\n{changed:?}"
        );
    }

    /// Does the work with the step's failpoint set, if it has one. Gives `None` if the Gateway died there.
    async fn interruptible<T>(
        &mut self,
        action: &str,
        work: impl AsyncFnOnce(&Self) -> T,
    ) -> Option<T> {
        let Some(failpoint) = self.kill_at.take() else {
            return Some(work(self).await);
        };
        let output = self.lane.killing_at(&failpoint, work(self)).await;
        if output.is_none() {
            self.tally.count(format!("kill: during {action}"));
        }
        output
    }

    /// Runs `gateway-svc --json COMMAND SESSION OPTIONS`.
    async fn cli(&self, command: &str, options: &[&str]) -> Output {
        let words = ["--json"]
            .into_iter()
            .chain(command.split(' '))
            .chain([self.session.as_str()]);
        self.lane
            .rig
            .cli(words.chain(options.iter().copied()))
            .await
    }

    fn reference(&self) -> SessionRef {
        SessionRef {
            session: self.session.clone(),
        }
    }

    fn is_git(&self) -> bool {
        !self.oracle.start.head.is_empty()
    }
}

/// The response to a call that must succeed.
async fn answer<T>(
    command: &str,
    call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
) -> T {
    expect_success(command, within(&format!("`{command}` answers"), call).await)
}

#[track_caller]
fn expect_success<T>(command: &str, result: tonic::Result<tonic::Response<T>>) -> T {
    result
        .unwrap_or_else(|status| {
            panic!("always_a_way_out: `{command}` fails\n{}", status.message())
        })
        .into_inner()
}

/// What a command printed, whatever its exit code.
#[track_caller]
fn response(command: &str, output: &Output) -> Value {
    serde_json::from_str(&output.stdout)
        .unwrap_or_else(|_| panic!("always_a_way_out: `{command}` fails\n{output}"))
}
