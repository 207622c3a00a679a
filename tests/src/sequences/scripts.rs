//! Edits as shell scripts, and the script with which plain tools describe a folder.

use super::{
    files::{Description, LINES},
    steps::Edit,
};

/// Prints what [`Description`] reads. It changes nothing.
const DESCRIBE: &str = r"
find . -name .git -prune -o -type f -printf 'file %m %P\n' -o -type l -printf 'link %l %P\n'
grep -r --exclude=.git --exclude-dir=.git '' .
if [ -e .git ]; then
    git ls-files -t --stage --others --exclude-standard
    git show-ref --head --heads
    git rev-list --walk-reflogs refs/stash
fi
";
/// The oracle knows only files, so no script leaves the one folder empty.
const TIDY: &str = "[ ! -d d ] || rmdir d";
/// Separates the parts of a script's output.
const SEPARATOR: &str = "========\n";

/// What the script of [`edit`] printed.
pub struct Edited {
    pub before: Description,
    /// The names of the edits that took effect.
    pub done: Vec<String>,
    pub after: Description,
}

impl Edited {
    #[track_caller]
    pub fn parse(output: &str) -> Self {
        let [before, done, after] = Vec::from_iter(output.split(SEPARATOR))[..] else {
            panic!("a script did not run to its end\n{output}")
        };
        let done = done.lines().map(String::from).collect();
        Self {
            before: Description::parse(before),
            done,
            after: Description::parse(after),
        }
    }
}

pub fn describe() -> String {
    quietly(DESCRIBE)
}

/// Describes the folder, edits it and describes it again. Between the two it names each edit that took effect.
///
/// Every line that it writes starts with `author`, which no other script of the sequence may have.
pub fn edit(edits: &[Edit], author: &str, base_commit: &str) -> String {
    let mut script = format!("{DESCRIBE}printf '{SEPARATOR}'\n");
    for (number, edit) in edits.iter().enumerate() {
        let command = command(edit, &format!("{author}.{number}"), base_commit);
        script += &format!("{{ {command}; }} >/dev/null && echo '{}'\n", name(edit));
    }
    quietly(&format!("{script}{TIDY}\nprintf '{SEPARATOR}'{DESCRIBE}"))
}

fn quietly(script: &str) -> String {
    format!("set +e\nexec 2>/dev/null\n{script}true\n")
}

fn name(edit: &Edit) -> String {
    format!("{edit:?}")
        .chars()
        .take_while(char::is_ascii_alphabetic)
        .collect()
}

fn command(edit: &Edit, label: &str, base: &str) -> String {
    // A commit that does not descend from the base is a divergence of another kind, which the oracle leaves out.
    let has_commits = format!("[ \"$(git rev-parse HEAD)\" != {base} ]");
    match edit {
        Edit::Write(path) => {
            let lines: String = (1..=LINES)
                .map(|line| format!("{label}.{line}\\n"))
                .collect();
            format!("{} && printf '{lines}' > {path}", make_room(path))
        }
        Edit::ChangeLine(path, line) => {
            format!("{} && sed -i '{line}s/.*/{label}/' {path}", is_file(path))
        }
        Edit::Delete(path) => format!("rm -r {path}"),
        Edit::Rename(from, to) => {
            format!(
                "{} && mv {from} .moving && {} && mv .moving {to}",
                is_file(from),
                make_room(to)
            )
        }
        Edit::ToggleExecutable(path) => {
            format!(
                "{} && if [ -x {path} ]; then chmod -x {path}; else chmod +x {path}; fi",
                is_file(path)
            )
        }
        Edit::Link(path) => format!("{} && ln -s {label} {path}", make_room(path)),
        Edit::Ignore(path) => format!("echo /{path} >> .gitignore"),
        Edit::StageAll => "git add -A".into(),
        Edit::CommitAll => format!("git add -A && {}", commit(label, "")),
        Edit::CommitTracked => commit(label, "--all"),
        Edit::Amend => format!(
            "{has_commits} && {}",
            commit(label, "--all --amend --allow-empty")
        ),
        Edit::Stash { untracked } => {
            let option = if *untracked {
                "--include-untracked"
            } else {
                ""
            };
            format!("case $(git stash push {option} -m {label}) in Saved*) ;; *) false ;; esac")
        }
        Edit::PopStash => "git stash pop".into(),
        Edit::SideBranch => {
            format!("git branch {label} $(git commit-tree -p HEAD -m {label} HEAD^{{tree}})")
        }
        Edit::SwitchBranch => format!("git switch -c {label}"),
        Edit::Rebase => {
            let onto = format!("$(git commit-tree -p {base} -m {label} {base}^{{tree}})");
            let rebase =
                format!("git -c maintenance.auto=false rebase --autostash --onto {onto} {base}");
            format!("{has_commits} && {{ {rebase} || {{ git rebase --abort; false; }}; }}")
        }
        Edit::CollectGarbage => "git gc --prune=now".into(),
    }
}

fn commit(subject: &str, options: &str) -> String {
    format!("git -c maintenance.auto=false commit {options} -m {subject}")
}

fn is_file(path: &str) -> String {
    format!("[ -f {path} ]")
}

/// Removes whatever is at the path, and makes its folder even if a file has that name.
fn make_room(path: &str) -> String {
    match path.split_once('/') {
        Some((folder, _)) => format!(
            "{{ [ -d {folder} ] || {{ rm -f {folder}; mkdir {folder}; }}; }} && rm -f {path}"
        ),
        None => format!("rm -rf {path}"),
    }
}
