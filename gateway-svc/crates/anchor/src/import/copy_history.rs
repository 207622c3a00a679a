//! Making a new anchor's repositories, each with its own copy of the recent history and of what is
//! staged.

use std::{
    io::{self, Write},
    path::Path,
    thread,
};

use bstr::ByteSlice;
use outrigger_protocol::workspace::Seed;
use outrigger_workspace::{
    IoContext,
    git::{Git, Repository, lfs},
    parallel::join,
    path::native,
};

use super::source_repo::SourceRepo;
use crate::{
    Result,
    git::{checkout::share_lfs_objects, is_success},
    store::{AnchorHome, record::AnchorSpec},
};

/// For people and local agents who use git in the anchor. The Gateway's own commands never run a
/// filter.
const LFS_FILTER: &str = "[filter \"lfs\"]\n\
    \tclean = git-lfs clean -- %f\n\
    \tsmudge = git-lfs smudge -- %f\n\
    \tprocess = git-lfs filter-process\n\
    \trequired = true\n";

/// Makes one repository for each source, and gives their seeds.
pub fn copy_histories(
    sources: &[SourceRepo],
    home: &AnchorHome,
    spec: &AnchorSpec,
) -> Result<Vec<Seed>> {
    if sources.is_empty() {
        return Ok(Vec::new());
    }
    let branch = free_branch(native(&spec.project_root), &spec.name);

    let mut seeds = Vec::new();
    for (source, repository) in sources.iter().zip(home.repositories(&spec.rules)) {
        let seed = Seed {
            owner: home.session.to_string(),
            branch: branch.clone(),
            ..source.origin.seed.clone()
        };
        seeds.push(copy_history(source, &repository, seed, spec.history_depth)?);
    }
    Ok(seeds)
}

/// Gives the seed with its shallow commits and its pack filled in.
fn copy_history(
    source: &SourceRepo,
    repository: &Repository,
    mut seed: Seed,
    depth: u32,
) -> Result<Seed> {
    let (boundary, staged) = thread::scope(|scope| {
        let staged = scope.spawn(|| Repository::staged_file_ids(&source.git, &source.state));
        (source.shallow_boundary(depth), join(staged))
    });
    seed.shallow = boundary?.into_iter().map(String::from).collect();
    repository.init(&seed, LFS_FILTER)?;

    let selection = Repository::revision_input(source.state.commits().chain(&staged?), &[]);
    if source.is_partial_clone {
        fetch_missing_objects(&source.git, &seed, &selection)?;
    }
    let source_objects = source.common_dir.join("objects");
    let pack = repository.pack(
        &selection,
        &repository.dir.join("objects/pack"),
        Some(&source_objects),
    )?;
    if let Some(pack) = &pack {
        repository.keep_pack(pack)?;
    }
    seed.pack = pack.unwrap_or_default();

    if seed.lfs {
        share_lfs_objects(
            &source.common_dir,
            &repository.dir,
            &staged_lfs_objects(source)?,
        )?;
    }
    Ok(seed)
}

/// Packing in the user's own repository makes git fetch what a partial clone lacks. The pack itself
/// is thrown away.
fn fetch_missing_objects(git: &Git, seed: &Seed, selection: &[u8]) -> Result<()> {
    let mut input = Vec::new();
    for commit in &seed.shallow {
        input.extend(format!("--shallow {commit}\n").bytes());
    }
    input.extend(selection);

    git.command("pack-objects --quiet --revs --stdout --window=0")
        .exchange(
            &is_success,
            |stdin: &mut dyn Write| stdin.write_all(&input).at("write to", "git"),
            |mut pack| io::copy(&mut pack, &mut io::sink()).at("read from", "git"),
        )?;
    Ok(())
}

/// The LFS objects that the index points at. With them, a box can take back an edit to an LFS file.
fn staged_lfs_objects(source: &SourceRepo) -> Result<Vec<String>> {
    if !source.common_dir.join("lfs/objects").exists() {
        return Ok(Vec::new());
    }
    let grep = source.git.command(
        "grep --cached --no-recurse-submodules --no-color --no-line-number --no-column -h -a -E",
    );
    let grep = grep.args(["^oid sha256:[0-9a-f]{64}$", "--", ":(attr:filter=lfs)"]);
    let matches = grep.output_if_any()?.unwrap_or_default();

    let ids = matches
        .lines()
        .filter_map(|line| line.strip_prefix(b"oid sha256:")?.to_str().ok());
    Ok(ids
        .filter(|id| lfs::is_object_id(id))
        .map(String::from)
        .collect())
}

/// A branch for the session that the user's repository does not have yet.
fn free_branch(project: &Path, session: &str) -> String {
    let list = Git::Users(project.into())
        .command("for-each-ref --format=%(refname:lstrip=2) refs/heads/outrigger");
    let taken = list.text().unwrap_or_default();

    // A branch called just `outrigger` leaves no room for any below it.
    let separator = if taken == "outrigger" { '-' } else { '/' };
    let preferred = format!("outrigger{separator}{}", as_ref_name(session));
    let mut branch = preferred.clone();
    let mut number = 1;
    while taken.lines().any(|line| line == branch) {
        number += 1;
        branch = format!("{preferred}-{number}");
    }
    branch
}

/// Replaces with a dash each character that git might not take in the name of a ref.
fn as_ref_name(name: &str) -> String {
    let are_dots_allowed = !name.contains("..")
        && !name.starts_with('.')
        && !name.ends_with('.')
        && !name.ends_with(".lock");
    name.replace(
        |c: char| !(c.is_alphanumeric() || c == '_' || c == '.' && are_dots_allowed),
        "-",
    )
}
