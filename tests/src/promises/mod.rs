//! A checker for each promise, and the [`Witness`] that gathers the evidence for them.
//!
//! A test that injects a fault ends with `rig.verify().await`. One that makes a [`Witness`] first, and works through
//! it, gives the checkers more to judge: see [`crate::rig::Rig::verify`].
//!
//! A checker is a pure function of [`Evidence`], so a test can show that it fails by tampering with that.
//!
//! ```no_run
//! # use outrigger_tests::{model::script, promises::Witness, rig::Rig};
//! # async fn example() {
//! let rig = Rig::new().await;
//! let witness = Witness::new(&rig);
//! rig.serve().await;
//! witness.create("s", &rig.git_project("app"), "sandbox", &script([witness.mark("a"), witness.commit("b")])).await;
//! rig.restart().await;
//! witness.completed("s").await;
//! witness.verify().await;
//! # }
//! ```

mod conversation;
mod evidence;
mod gather;
mod harm;
mod leases;
mod marks;
mod reports;
mod requests;
mod review;
mod rework;
mod secrets;
mod sessions;
mod set_up;
mod traces;
mod watcher;
mod way_back;
mod witness;
mod world;

pub use self::{
    evidence::{Attempt, Call, Entry, Evidence, History, Mark, Prefix},
    gather::is_loop,
    harm::{Greed, a_box_harms_only_itself},
    leases::{Census, no_lease_leaks},
    marks::MARKS_FILE,
    reports::{Exit, reports_are_true},
    requests::{nothing_runs_twice, same_request_bytes},
    review::{Applied, Apply, Publish, review_is_what_ships},
    secrets::secrets_stay_home,
    sessions::{events_have_no_gaps, one_owner, transcript_is_whole},
    set_up::{SetUp, setup_runs_only_your_code},
    way_back::{Deletion, RoundTrip, every_step_has_a_way_back},
    witness::{Witness, persist},
    world::{always_a_way_out, checkout_is_yours, work_is_kept},
};

pub type Checker = fn(&Evidence) -> anyhow::Result<()>;

pub const PROMISES: [(&str, Checker); 15] = [
    ("one_owner", one_owner),
    ("transcript_is_whole", transcript_is_whole),
    ("nothing_runs_twice", nothing_runs_twice),
    ("events_have_no_gaps", events_have_no_gaps),
    ("work_is_kept", work_is_kept),
    ("checkout_is_yours", checkout_is_yours),
    ("no_lease_leaks", no_lease_leaks),
    ("secrets_stay_home", secrets_stay_home),
    ("same_request_bytes", same_request_bytes),
    ("always_a_way_out", always_a_way_out),
    ("review_is_what_ships", review_is_what_ships),
    ("every_step_has_a_way_back", every_step_has_a_way_back),
    ("setup_runs_only_your_code", setup_runs_only_your_code),
    ("a_box_harms_only_itself", a_box_harms_only_itself),
    ("reports_are_true", reports_are_true),
];

impl Evidence {
    /// Each broken promise, as `name: why`.
    pub fn broken(&self) -> Vec<String> {
        PROMISES
            .iter()
            .filter_map(|(name, check)| Some(format!("{name}: {:#}", check(self).err()?)))
            .collect()
    }

    #[track_caller]
    pub fn assert_kept(&self) {
        let broken = self.broken();
        let transcripts = || {
            self.sessions
                .iter()
                .map(History::to_string)
                .collect::<String>()
        };
        assert!(
            broken.is_empty(),
            "{}broken promises:\n{}",
            transcripts(),
            broken.join("\n")
        );
    }
}
