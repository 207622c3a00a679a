//! The likeliest reason why a command that works at home fails in a box.

use gateway_domain::advice::{Problem, Remedy};
use gateway_project::Lending;
use outrigger_protocol::control::RefusedHost;

use crate::projects::InspectedProject;

/// What shells print of a program that is not on the `PATH`.
const SIGNS_OF_MISSING_PROGRAM: [&str; 2] = [": not found", "command not found"];

/// What is known of one failure.
pub(crate) struct Failure<'a> {
    pub cause: String,
    pub output: &'a str,
    /// The hosts that the box was refused meanwhile.
    pub refused: &'a [RefusedHost],
}

/// The failure's cause, with its likeliest fix.
pub(crate) fn diagnose(failure: Failure<'_>, inspected: &InspectedProject) -> Problem {
    let Failure {
        cause,
        output,
        refused,
    } = failure;
    let inspection = &inspected.inspection;
    let dir = inspected.project.dir();
    let dir = dir.display();
    let profile = &inspected.placement;

    if let Some(RefusedHost { host, setup }) = refused.first() {
        let remedy = if *setup {
            Remedy::AllowSetUpHost
        } else {
            Remedy::AllowHost
        };
        let advice = remedy.on(dir).with_argument(host);
        return Problem::new(format!("{cause}; the box was refused {host}"), advice);
    }
    if inspection.lending == Lending::Off && !inspection.discovery.summary.is_empty() {
        return format!("{cause}; add lend = \"auto\" to [profiles.{profile}] in config.toml")
            .into();
    }
    if let Some(path) = ignored_path_named_in(output, inspected) {
        return format!(
            "{cause}; git ignores {path:?}, so it stays home unless `sync.include` lists it"
        )
        .into();
    }
    if !inspection.offers.is_empty() {
        let cause = format!("{cause}, which lacks what is not trusted yet");
        return Problem::new(cause, Remedy::TrustProject.on(dir));
    }

    let lacks_program = SIGNS_OF_MISSING_PROGRAM
        .iter()
        .any(|sign| output.contains(sign));
    let fix = if lacks_program && inspection.lending == Lending::On {
        format!(
            "put the missing program on your PATH, or if it is there, list its folder in \
             `settings.mounts` and `path` of [profiles.{profile}]"
        )
    } else {
        "if it works at home, have the project's `setup` install what it lacks".into()
    };
    Problem::new(format!("{cause}; {fix}"), Remedy::ShowProject.on(dir))
}

fn ignored_path_named_in<'a>(output: &str, inspected: &'a InspectedProject) -> Option<&'a str> {
    let is_in_path = |letter: char| letter.is_alphanumeric() || "._-/".contains(letter);
    let words: Vec<_> = output.split(|letter| !is_in_path(letter)).collect();
    let paths = inspected.inspection.discovery.stayed_home.iter();
    paths
        .filter(|path| {
            words
                .iter()
                .any(|word| std::path::Path::new(word).ends_with(path))
        })
        .find_map(|path| path.to_str())
}
