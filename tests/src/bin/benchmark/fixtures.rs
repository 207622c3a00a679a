//! Generated projects.

use std::fmt::Write;

use outrigger_tests::rig::{Project, Rig};

/// A plain folder of source-like files, a hundred to a directory, that compress about as code does.
pub fn sources(rig: &Rig, name: &str, files: usize, bytes: usize) -> Project {
    let project = rig.empty_project(name);
    let mut rng = fastrand::Rng::with_seed(1);
    let vocabulary: Vec<String> = (0..2000)
        .map(|_| (0..rng.usize(3..11)).map(|_| rng.char('a'..='r')).collect())
        .collect();
    for file in 0..files {
        let mut text = String::new();
        while text.len() < bytes {
            // Skewed, so that some words are common.
            let [verb, noun, method, argument, term, remark] =
                std::array::from_fn(|_| &vocabulary[(rng.f64() * rng.f64() * 2000.0) as usize]);
            let number = rng.u32(..1000);
            writeln!(text, "fn {verb}_{noun}(self) -> Result<u64> {{\n    Ok(self.{method}({argument}, {number}) + {term}) // {remark}\n}}\n")
                .ok();
        }
        project.write(path(file), text);
    }
    project
}

/// The same, of 10 kB files, in one packed commit.
pub fn repository(rig: &Rig, name: &str, files: usize) -> Project {
    let project = sources(rig, name, files, 10_000);
    project.sh("git init -qb main && git add -A && git -c gc.auto=0 commit -qm start && git repack -adq && sync");
    project
}

pub fn path(file: usize) -> String {
    format!("src/m{}/f{file}.rs", file / 100)
}
