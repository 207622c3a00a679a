//! Words the way out of a problem for the command line, and for programs on the control API.

use gateway_domain::advice::{Advice, Problem, Remedy};
use outrigger_protocol::control::{self as proto, event::Event};

const SEND_MY_CHANGES: &str = "\n`gateway-svc diff SESSION --published` shows your work. To send it, run \
    `gateway-svc publish SESSION --with-my-changes`.";
const DROP_COMMITS: &str = "\nTo replace the remote's commits, add --drop-commits. They stay in your \
    repository, under refs/outrigger/dropped/.";

/// A problem's cause, followed by the command or option that gets past it.
pub fn worded(problem: &Problem) -> String {
    match &problem.advice {
        Some(advice) => format!("{problem}{}", words(advice)),
        None => problem.to_string(),
    }
}

/// A response whose texts may have advice beside them.
pub(super) trait WordAdvice {
    /// Appends to each text the words for its advice.
    fn word_advice(&mut self);
}

/// What follows a cause, starting with the punctuation that joins the two.
fn words(advice: &Advice) -> String {
    let Advice {
        remedy,
        subject,
        argument,
    } = advice;
    match remedy {
        Remedy::Init => "; run `gateway-svc init` to make it".into(),
        Remedy::Serve => "; start `gateway-svc serve` first".into(),
        Remedy::ServeToResume => "; `gateway-svc serve` resumes it".into(),
        Remedy::ListSessions => "; `gateway-svc sessions list` shows them".into(),
        Remedy::ListBoxes => "; `gateway-svc env list` shows them".into(),
        Remedy::ListSnapshots => "; `gateway-svc env snapshots` shows them".into(),
        Remedy::ListCheckpoints => {
            "; `gateway-svc checkpoint SESSION --list` shows those that are kept".into()
        }
        Remedy::ReadAudit => format!("; see `gateway-svc env audit {subject}`"),
        Remedy::DestroyBox => "; use `gateway-svc env destroy`".into(),
        Remedy::ServeOrDestroyBox => format!(
            "; `gateway-svc serve` looks after it, and `gateway-svc env destroy {subject}` ends it"
        ),
        Remedy::ForceDestroyBox => {
            format!(", and stays until `gateway-svc env destroy {subject} --force`")
        }
        Remedy::Cancel => ", or `gateway-svc cancel` it".into(),
        Remedy::ChooseModel => ", or choose another model with --model".into(),
        Remedy::ForceMove => ", or go on from the last checkpoint with --force".into(),
        Remedy::LeaveFilesBehind => ", or leave them behind with `move --force`".into(),
        Remedy::StartOnProfile => start_on_profile(argument),
        Remedy::StartOnProfileOrMove => format!(
            "{}. The profile has changed since the session began; \
             `gateway-svc move {subject} --to local` goes on without it",
            start_on_profile(argument)
        ),
        Remedy::SalvageAndDelete => format!(
            ". Keep its transcript and last checkpoint with `sessions export`, `diff` or `apply`, \
             and then run `gateway-svc sessions delete {subject}`, which also destroys its box"
        ),
        Remedy::SalvageAndRestart => ". Keep its transcript and its work with `sessions export`, \
            `diff` or `apply`, and go on in a new session"
            .into(),
        Remedy::Resolve => {
            format!("; choose with `gateway-svc resolve {subject} --take box|anchor`")
        }
        Remedy::Restore => {
            format!("; `gateway-svc checkpoint {subject} --restore {argument}` brings it back")
        }
        Remedy::NameFolder => "; pass an existing folder with --dir".into(),
        Remedy::NameCheckout => "; pass a folder of a checkout with --dir".into(),
        Remedy::LocateProject => format!(
            "; say where the project is with `gateway-svc apply {subject} --dir {argument}`, or \
             the same for `publish`"
        ),
        Remedy::NamePaths => {
            "; `diff` takes one session, and then paths from the top of its workspace".into()
        }
        Remedy::Apply => "; use `gateway-svc apply`".into(),
        Remedy::OrApply => ", or use `gateway-svc apply`".into(),
        Remedy::KeepMine => format!("; if you have finished merging, add --keep-mine {argument}"),
        Remedy::NameRemote => "; pass --remote, or set publish.remote".into(),
        Remedy::PublishAgain => ", and `gateway-svc publish` can be run again".into(),
        Remedy::SendMyChanges => SEND_MY_CHANGES.into(),
        Remedy::DropCommits => DROP_COMMITS.into(),
        Remedy::SendMyChangesAndDropCommits => [SEND_MY_CHANGES, DROP_COMMITS].concat(),
        Remedy::TrustProject => format!("; review it with {}", on_project("trust", subject)),
        Remedy::ShowProject => {
            format!("; {} says what its boxes get", on_project("show", subject))
        }
        Remedy::AllowHost => allow_host(argument, "", subject),
        Remedy::AllowSetUpHost => allow_host(argument, " --setup", subject),
        Remedy::LeasePaidBox => "; add --lease to try one".into(),
        Remedy::RaiseMaxCost => {
            format!("; to go on, use `gateway-svc send {subject} --max-cost USD|none MESSAGE`")
        }
    }
}

fn allow_host(host: &str, option: &str, dir: &str) -> String {
    let allow = format!("allow {}{option}", shell_word(host));
    format!("; {} allows it, on a new box", on_project(&allow, dir))
}

/// A subcommand of `project`, for the project in the folder `dir`.
fn on_project(subcommand: &str, dir: &str) -> String {
    format!(
        "`gateway-svc project {subcommand} --dir {}`",
        shell_word(dir)
    )
}

/// The text as one word for a POSIX shell, quoted only if it has to be.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-:+@".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.into();
    }
    gateway_text::shell_quote(text)
}

fn start_on_profile(profile: &str) -> String {
    format!(
        "; use another profile, or start a new session with `--on {profile}`. To start one locally \
         and move it later, first make {profile} the `default_placement`"
    )
}

fn append(text: &mut String, advice: Option<&proto::Advice>) {
    if let Some(advice) = advice.and_then(Advice::from_proto) {
        *text += &words(&advice);
    }
}

impl<T: WordAdvice> WordAdvice for Vec<T> {
    fn word_advice(&mut self) {
        self.iter_mut().for_each(T::word_advice);
    }
}

impl<T: WordAdvice> WordAdvice for Option<T> {
    fn word_advice(&mut self) {
        self.iter_mut().for_each(T::word_advice);
    }
}

impl WordAdvice for proto::Event {
    fn word_advice(&mut self) {
        match &mut self.event {
            Some(Event::Snapshot(snapshot)) => snapshot.word_advice(),
            Some(Event::Session(session)) => session.word_advice(),
            Some(Event::Entry(entry)) => entry.word_advice(),
            _ => {}
        }
    }
}

/// For each message, lists its texts with their advice, and then its parts that have their own.
macro_rules! word_advice {
    ($($message:ident { $($text:ident: $advice:ident),* } [$($part:ident),*])*) => {
        $(impl WordAdvice for proto::$message {
            fn word_advice(&mut self) {
                $(append(&mut self.$text, self.$advice.as_ref());)*
                $(self.$part.word_advice();)*
            }
        })*
    };
}

word_advice! {
    Entry { text: advice } []
    Placement { error: error_advice } []
    Session { last_error: last_error_advice, diverged: diverged_advice } [placement]
    Snapshot {} [session, entries]
    WatchResponse {} [events]
    SendResponse {} [session]
    GetMessageResponse { error: error_advice } []
    ListSessionsResponse {} [sessions]
    ListEntriesResponse {} [entries]
    PathProblem { reason: advice } []
    ApplyResponse {} [conflicts]
    ResolveResponse { kept: advice } []
    Environment { error: error_advice } []
    ListEnvironmentsResponse {} [environments]
    ProjectCheck { detail: advice } []
    CheckProjectResponse {} [checks]
    SessionMove { error: error_advice } []
    AllowHostResponse {} [moves]
    TrustProjectResponse {} [moves]
    Approval {} []
    Changes {} []
    Checkpoint {} []
    DebugCredential {} []
    DeleteSessionResponse {} []
    DropSnapshotResponse {} []
    GetPathResponse {} []
    ListAuditResponse {} []
    ListCheckpointsResponse {} []
    ListSnapshotsResponse {} []
    Project {} []
    PublishResponse {} []
    StopPublishResponse {} []
}
