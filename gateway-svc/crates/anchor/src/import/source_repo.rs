//! Reading a git checkout that a session starts from. Nothing in it is changed.

use std::{
    collections::HashSet,
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use outrigger_protocol::workspace::{RepositoryRules, Seed};
use outrigger_workspace::{
    git::{Git, Index, Repository, Standing, quote_setting},
    parallel::join,
    path::{self, native},
    snapshot::Stamp,
};

use super::{Error, Result, record::Origin};
use gateway_config::expand_home;

/// The settings that travel: who commits, and what decides how `git status` reads.
const TRAVELLING: [&str; 13] = [
    "author.email",
    "author.name",
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.symlinks",
    "diff.ignoresubmodules",
    "diff.renames",
    "status.renames",
    "status.showuntrackedfiles",
    "user.email",
    "user.name",
];
/// Lets an agent commit for a user who has told git no name: each setting, its variables, and its last resort.
const IDENTITY: [(&str, &[&str], &str); 2] = [
    ("user.name", &["GIT_AUTHOR_NAME"], "Outrigger"),
    (
        "user.email",
        &["GIT_AUTHOR_EMAIL", "EMAIL"],
        "outrigger@localhost",
    ),
];

/// One repository of the folder.
pub(super) struct Checkout {
    pub git: Git,
    pub rules: RepositoryRules,
    /// Still without its owner, branch, history and pack.
    pub origin: Origin,
    /// Where its `objects`, `shallow` and `lfs` are.
    pub common_dir: PathBuf,
    pub standing: Standing,
    /// For each row of the index, the size and time of its file when git last found it unchanged.
    pub stamps: Vec<Stamp>,
    /// A clone that fetches objects only when they are needed.
    pub is_partial: bool,
    /// Filters other than LFS that the user's git knows.
    pub filters: Vec<String>,
}

/// A repository's settings, last one first.
pub(super) struct Settings(Vec<Setting>);

pub(super) struct Setting {
    /// The file that it is in, if any.
    pub file: Option<PathBuf>,
    pub key: String,
    pub value: String,
}

impl Settings {
    pub fn read(git: &Git) -> Result<Self> {
        let listed = git
            .bare()
            .args(["config", "--list", "-z", "--show-origin"])
            .output()?;
        let fields: Vec<&[u8]> = listed.split_str("\0").collect();
        let setting = |[origin, entry]: &[&[u8]; 2]| {
            let (key, value) = entry.split_once_str("\n").unwrap_or((entry, b"true"));
            let file = origin
                .strip_prefix(b"file:")
                .map(|file| native(file).into());
            Setting {
                file,
                key: key.to_str_lossy().into(),
                value: value.to_str_lossy().into(),
            }
        };
        Ok(Self(
            fields.as_chunks().0.iter().rev().map(setting).collect(),
        ))
    }

    pub fn all(&self) -> &[Setting] {
        &self.0
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|setting| setting.key == key)
            .map(|setting| setting.value.as_str())
    }

    /// The file that a setting names, or else git's default one in the user's config folder.
    fn file(&self, key: &str, default: &str, top: &Path) -> Vec<u8> {
        let folder = env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty());
        let default = || {
            folder
                .map_or("~/.config".into(), PathBuf::from)
                .join("git")
                .join(default)
        };
        fs::read(top.join(expand_home(
            &self.get(key).map_or_else(default, PathBuf::from),
        )))
        .unwrap_or_default()
    }

    fn travelling(&self) -> String {
        let line = |key: &str| {
            let fallback = || {
                let (_, variables, last) = IDENTITY.iter().find(|(own, ..)| *own == key)?;
                let set = variables
                    .iter()
                    .find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()));
                set.or(Some((*last).into()))
            };
            let (section, name) = key.split_once('.')?;
            let value = self.get(key).map(String::from).or_else(fallback)?;
            Some(format!(
                "[{section}]\n\t{name} = {}\n",
                quote_setting(&value)
            ))
        };
        TRAVELLING.into_iter().filter_map(line).collect()
    }
}

/// The top of the checkout that a folder belongs to. A folder that the checkout ignores belongs to none, nor does one
/// in a repository of dotfiles, which would bring the user's whole home along.
pub(super) fn top_of(folder: &Path) -> Result<Option<PathBuf>> {
    if folder.components().any(|name| name.as_os_str() == ".git") || is_git_dir(folder) {
        return Err(Error::NoCheckout(folder.into()));
    }
    let has_git = |top: &&Path| top.join(".git").is_file() || is_git_dir(&top.join(".git"));
    let Some(top) = folder.ancestors().find(has_git) else {
        return Ok(None);
    };
    let holds_home = || {
        env::home_dir()
            .and_then(|home| home.canonicalize().ok())
            .is_some_and(|home| home.starts_with(top))
    };
    let is_apart = top != folder
        && (holds_home()
            || Git::Users(folder.into())
                .command("check-ignore --quiet .")
                .answer()?
                .is_some());
    Ok((!is_apart).then(|| top.into()))
}

fn is_git_dir(folder: &Path) -> bool {
    folder.join("HEAD").is_file() && folder.join("objects").is_dir() && folder.join("refs").is_dir()
}

impl Checkout {
    /// The checkout at `top`, then its submodules that are checked out, at any depth.
    pub fn read_all(top: &Path, root: &outrigger_workspace::Root) -> Result<Vec<Self>> {
        let mut checkouts = Vec::new();
        let mut prefixes = vec![Vec::new()];
        while let Some(prefix) = prefixes.pop() {
            let checkout = Self::read(&top.join(native(&prefix)), &prefix)?;
            let gitlinks = checkout
                .standing
                .index
                .stages()
                .filter(|(_, stage)| stage.is_gitlink());
            let mut below: Vec<_> = gitlinks
                .map(|(name, _)| path::join(&prefix, name))
                .collect();
            below.dedup();
            prefixes.extend(
                below.into_iter().filter(|own| {
                    root.has_folder(own) && top.join(native(own)).join(".git").exists()
                }),
            );
            checkouts.push(checkout);
        }
        Ok(checkouts)
    }

    fn read(top: &Path, prefix: &[u8]) -> Result<Self> {
        let git = Git::Users(top.into());
        let (listed, settings, places) = std::thread::scope(|scope| {
            let listed = scope.spawn(|| Index::list(&git));
            let settings = scope.spawn(|| Settings::read(&git));
            // On an unborn branch the last line is missing, and the exit code is 1.
            let places = git.command("rev-parse --git-dir --git-common-dir --quiet --verify HEAD");
            let places = places.exchange(
                &|code| code <= 1,
                |_| Ok(()),
                outrigger_workspace::git::read_all,
            );
            (join(listed), join(settings), places)
        });
        let places = places?.1;
        let settings = settings?;
        let (index, stamps) = listed?;
        let mut lines = places.lines();
        let [git_dir, common_dir] =
            [(); 2].map(|()| top.join(native(lines.next().unwrap_or_default())));
        let head = lines.next().unwrap_or_default().to_str_lossy().into();
        let info = |name| fs::read(common_dir.join("info").join(name)).unwrap_or_default();
        let exclude = [
            settings.file("core.excludesfile", "ignore", top),
            b"\n".into(),
            info("exclude"),
        ]
        .concat();
        let is_on =
            |value: &str| ["true", "yes", "on", "1"].contains(&value.to_lowercase().as_str());
        let ignore_case = settings.get("core.ignorecase").is_some_and(is_on);
        let filter = |setting: &Setting| {
            Some(
                setting
                    .key
                    .strip_prefix("filter.")?
                    .rsplit_once('.')?
                    .0
                    .to_owned(),
            )
        };
        let mut filters: HashSet<String> = settings.0.iter().filter_map(filter).collect();
        let seed = Seed {
            sha256: settings.get("extensions.objectformat") == Some("sha256"),
            config: settings.travelling().into(),
            attributes: info("attributes").into(),
            global_attributes: settings
                .file("core.attributesfile", "attributes", top)
                .into(),
            lfs: filters.remove("lfs"),
            ..Seed::default()
        };
        Ok(Self {
            rules: RepositoryRules {
                prefix: prefix.to_vec().into(),
                exclude: exclude.into(),
                ignore_case,
            },
            origin: Origin {
                seed,
                common_dir: path::bytes(&common_dir).to_vec().into(),
                ..Origin::default()
            },
            standing: Standing {
                head,
                pending: Repository::pending_in(&git_dir),
                index,
                refs: Vec::new(),
            },
            stamps: trusted(stamps, &git_dir),
            is_partial: settings
                .0
                .iter()
                .any(|own| own.key.ends_with(".promisor") || own.key == "extensions.partialclone"),
            filters: filters.into_iter().collect(),
            common_dir,
            git,
        })
    }

    /// A repository of another session's anchor.
    pub fn of_anchor(repository: &Repository, origin: &Origin, standing: Standing) -> Result<Self> {
        let (index, stamps) = Index::list(&repository.git)?;
        Ok(Self {
            git: repository.git.clone(),
            rules: repository.rules.clone(),
            origin: origin.clone(),
            common_dir: repository.dir.clone(),
            standing: Standing { index, ..standing },
            stamps: trusted(stamps, &repository.dir),
            is_partial: false,
            filters: Vec::new(),
        })
    }

    /// The commits at which `depth` commits of history end.
    pub fn boundary(&self, depth: u32) -> Result<Vec<String>> {
        let tips: Vec<&String> = self.standing.commits().collect();
        // Older files of a partial clone would each have to be fetched.
        let inner = if self.is_partial { 0 } else { depth - 1 };
        let mut listed = String::new();
        if inner > 0 && !tips.is_empty() {
            listed = self
                .git
                .command("rev-list --parents")
                .arg(format!("--max-count={inner}"))
                .args(&tips)
                .arg("--")
                .text()?;
        }
        let whole: HashSet<&str> = listed
            .lines()
            .filter_map(|line| line.split(' ').next())
            .collect();
        let own = fs::read_to_string(self.common_dir.join("shallow")).unwrap_or_default();
        let cut = listed
            .split_ascii_whitespace()
            .chain(tips.iter().map(|tip| tip.as_str()))
            .filter(|id| !whole.contains(id));
        let mut boundary: Vec<String> = cut
            .chain(own.lines().filter(|id| whole.contains(id)))
            .map(String::from)
            .collect();
        boundary.sort();
        boundary.dedup();
        Ok(boundary)
    }
}

/// Blanks the stamps of files that were written no earlier than the index, which git does not trust either.
fn trusted(mut stamps: Vec<Stamp>, git_dir: &Path) -> Vec<Stamp> {
    let written = fs::metadata(git_dir.join("index")).map_or(0, |index| {
        index.mtime() * 1_000_000_000 + index.mtime_nsec()
    });
    stamps
        .iter_mut()
        .filter(|stamp| stamp.modified >= written)
        .for_each(|stamp| *stamp = Stamp::default());
    stamps
}
