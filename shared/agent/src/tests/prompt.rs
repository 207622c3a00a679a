//! The system prompt.

use super::bench::{AgentBench, assert_has};
use crate::system_prompt;

/// What the workspace adds to the fixed rules.
fn added(bench: &AgentBench, working_directory: &str) -> String {
    let bare = system_prompt(tempfile::tempdir().unwrap().path(), "".as_ref()).unwrap();
    assert!(bare.len() < 1500);
    system_prompt(&bench.path(""), working_directory.as_ref())
        .unwrap()
        .strip_prefix(&bare)
        .unwrap()
        .into()
}

#[tokio::test]
async fn instructions_and_skills_are_named_from_the_working_directory() {
    let bench = AgentBench::new();
    bench.write("docs/rules.md", "\u{feff}Run the tests.\r\nThen lint.\r\n");
    bench.link("AGENTS.md", "docs/rules.md");
    bench.write("app/AGENTS.md", "Use tabs.");
    bench.write("other/AGENTS.md", "Not this one.");
    bench.write(
        ".agents/skills/release/SKILL.md",
        "---\r\nname: release\r\n\
         description: >-\r\n  Cut one:\r\n  tag it.\r\nx: y\r\n---\r\nBody",
    );
    bench.write(
        ".claude/skills/db/SKILL.md",
        "---\ndescription: Hidden by the nearer one.\n---\n",
    );
    bench.write(
        "app/skills/db/SKILL.md",
        "---\ndescription: 'The app''s tables'\n---\n",
    );
    bench.write("app/skills/plain/SKILL.md", "name: not front matter");
    let expected = "
The working directory is app in the workspace, whose root is .. from there.

# Instructions from ../AGENTS.md

Run the tests.
Then lint.

# Instructions from AGENTS.md

Use tabs.

# Skills

When a task fits one of these, read its file first and follow it.

- db (skills/db/SKILL.md): The app's tables
- plain (skills/plain/SKILL.md): (no description)
- release (../.agents/skills/release/SKILL.md): Cut one: tag it.
";
    assert_eq!(added(&bench, "app"), expected);
}

#[tokio::test]
async fn links_pull_no_secret_into_the_prompt() {
    for (target, cause) in [
        ("../notes.md", "outside"),
        (".env", "not Markdown"),
        ("pipe", "not a regular file"),
    ] {
        let bench = AgentBench::new();
        bench.write("../notes.md", "secret");
        bench.write("../elsewhere/a/SKILL.md", "---\nname: secret\n---\n");
        bench.write(".env", "secret");
        bench.fifo("pipe");
        bench.link("AGENTS.md", target);
        bench.link("skills", "../elsewhere");
        let added = added(&bench, "");
        assert!(
            added.contains(cause) && !added.contains("secret"),
            "{added}"
        );
    }
}

#[tokio::test]
async fn what_is_over_a_limit_is_pointed_to() {
    let bench = AgentBench::new();
    bench.write("AGENTS.md", "rule\n".repeat(100_000));
    for number in 0..203 {
        bench.write(format!("skills/{number}/SKILL.md"), "");
    }
    let added = added(&bench, "");
    assert!(added.len() < 80_000);
    assert_has(&added, "[Cut here. Read the file for the rest.]");
    assert_has(&added, "[3 more are not listed.");
}
