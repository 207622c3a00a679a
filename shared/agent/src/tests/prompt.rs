//! The system prompt.

use super::bench::{AgentBench, assert_has};
use crate::{SystemPrompt, system_prompt};

/// The prompt without its fixed rules. The config folder is `../config`.
fn prompt(bench: &AgentBench, working_directory: &str) -> SystemPrompt {
    let empty = tempfile::tempdir().unwrap();
    let bare = system_prompt(empty.path(), "".as_ref(), empty.path()).unwrap();
    assert!(bare.text.len() < 1500);

    let config = bench.scratch.path().join("config");
    let mut prompt = system_prompt(&bench.path(""), working_directory.as_ref(), &config).unwrap();
    prompt.text = prompt.text.strip_prefix(&bare.text).unwrap().into();
    prompt
}

fn added(bench: &AgentBench, working_directory: &str) -> String {
    prompt(bench, working_directory).text
}

#[tokio::test]
async fn claude_md_and_its_imports_stand_in_for_a_missing_agents_md() {
    let bench = AgentBench::new();
    bench.write("../dotfiles/mine.md", "Be brief.");
    bench.write("../config/config.toml", "");
    bench.link("../config/AGENTS.md", "../dotfiles/mine.md");
    let rules = "See @docs/style.md, and @missing.md. Not `@code.md`, @.env or me@code.md.";
    bench.write("CLAUDE.md", format!("{rules}\n```\n@code.md\n```"));
    bench.write("docs/style.md", "Tabs. @./git.md @../CLAUDE.md");
    bench.write("docs/git.md", "Rebase. @style.md");
    bench.write("code.md", "not imported");
    bench.write(".env", "not imported");
    bench.write("app/AGENTS.md", "Lint.");
    bench.write("app/CLAUDE.md", "not imported");

    let prompt = prompt(&bench, "app");
    let headings = prompt.text.lines();
    let sources: Vec<_> = headings
        .filter_map(|line| line.strip_prefix("# Instructions from "))
        .collect();
    let expected = [
        "the user, for all of their projects",
        "../CLAUDE.md",
        "../docs/style.md",
        "../docs/git.md",
        "AGENTS.md",
    ];
    assert_eq!(sources, expected);
    assert_has(&prompt.text, "Be brief.");
    assert!(!prompt.text.contains("not imported"));
    assert_eq!(prompt.warnings, [""; 0]);
}

#[tokio::test]
async fn the_user_is_told_of_instructions_that_the_model_does_not_get() {
    let bench = AgentBench::new();
    bench.write("../private.md", "secret");
    bench.write("CLAUDE.md", "@../private.md @~/mine.md");
    bench.write("app/AGENTS.md", b"\xff\xfeh\0i\0");
    let prompt = prompt(&bench, "app");
    assert!(!prompt.text.contains("secret"));
    assert_eq!(prompt.warnings.len(), 3);
    assert_has(
        &prompt.warnings[0],
        "private.md, because it is outside the project",
    );
    assert_has(
        &prompt.warnings[1],
        "~/mine.md, because it is outside the project",
    );
    assert_has(&prompt.warnings[2], "AGENTS.md, because it is not UTF-8");
}

#[tokio::test]
async fn imports_have_a_limit_together() {
    let bench = AgentBench::new();
    bench.write("CLAUDE.md", "@0.md");
    for number in 0..200 {
        let next = number + 1;
        bench.write(
            format!("{number}.md"),
            format!("@{next}.md {}", "x".repeat(9_900)),
        );
    }
    let prompt = prompt(&bench, "");
    assert!(prompt.text.len() < 140_000);
    assert_has(&prompt.warnings[0], "only the first 2 KiB of 13.md");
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
