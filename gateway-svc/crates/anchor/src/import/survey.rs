//! Looking over the user's folder before anything is stored or leased: what would travel, and whether it fits.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use outrigger_protocol::workspace::Rules;
use outrigger_workspace::{
    Kind, Manifest, Root,
    git::Index,
    path::{self, native},
    walk::{Left, Listing, Side, Walk},
};

use super::{
    Error, Result,
    checkout::{self, Checkout},
    job::Job,
    record::{FolderId, Location, Setup},
    work::Work,
};
use gateway_config::workspace::SyncRules;

pub struct Survey {
    pub(super) root: Root,
    /// Still without its name, origins and base.
    pub(super) setup: Setup,
    pub(super) checkouts: Vec<Checkout>,
    pub(super) listing: Listing,
    /// For a child: where the user has said that the project moved.
    pub(super) moved_to: Option<Location>,
    notices: Vec<String>,
}

/// Checks the folder and the limits. It reads no working file and changes nothing.
pub async fn survey(dir: &Path, rules: &SyncRules) -> Result<Survey> {
    let dir = dir.to_owned();
    let rules = rules.clone();
    Job::run(None, move |_| Survey::of(dir, &rules)).await
}

impl Survey {
    /// The top of the checkout, or the plain folder.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// The surveyed folder, relative to the root.
    pub fn working_directory(&self) -> &Path {
        native(&self.setup.working_directory)
    }

    /// What stays home, and why.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    fn of(dir: PathBuf, sync: &SyncRules) -> Result<Self> {
        let readable = fs::read_dir(&dir).and_then(|_| fs::canonicalize(&dir));
        let folder = readable.map_err(|source| Error::Folder { path: dir, source })?;
        let top = checkout::top_of(&folder)?;
        let root = Root::open(top.as_ref().unwrap_or(&folder))?;
        let checkouts = top
            .map(|top| Checkout::read_all(&top, &root))
            .transpose()?
            .unwrap_or_default();
        let included = fs::read(root.path().join(".worktreeinclude")).unwrap_or_default();
        let rules = Rules {
            include: [included, b"\n".into(), sync.include.join("\n").into()]
                .concat()
                .into(),
            exclude: sync.exclude.join("\n").into(),
            max_files: sync.max_files.into(),
            max_file_bytes: sync.max_file_bytes,
            max_bytes: sync.max_bytes,
            repositories: checkouts
                .iter()
                .map(|checkout| checkout.rules.clone())
                .collect(),
        };
        let bytes = |path: &Path| path::bytes(path).to_vec().into();
        let working_directory = folder
            .strip_prefix(root.path())
            .map(bytes)
            .unwrap_or_default();
        let setup = Setup {
            origin: bytes(root.path()),
            origin_id: FolderId::of(root.path(), !checkouts.is_empty()),
            working_directory,
            rules,
            history: sync.history.get(),
            ..Setup::default()
        };
        let indexes: Vec<Index> = checkouts
            .iter()
            .map(|checkout| checkout.standing.index.clone())
            .collect();
        let rules = &setup.rules;
        let listing = Walk {
            indexes: &indexes,
            ..Walk::new(&root, Side::Gateway, rules, &Manifest::default())
        }
        .list()?;
        check_limits(&listing, rules)?;
        let mut notices = notices(
            &listing,
            listing
                .found
                .iter()
                .map(|found| (&found.path[..], found.kind)),
        );
        notices.extend(
            checkouts
                .iter()
                .flat_map(|checkout| git_notices(checkout, &listing, root.path())),
        );
        Ok(Self {
            root,
            setup,
            checkouts,
            listing,
            moved_to: None,
            notices,
        })
    }
}

impl Work {
    /// The anchor as the folder that a child starts from.
    pub fn survey(&self) -> Result<Survey> {
        let standings = self.standings()?;
        let listing = self.list(&standings, None)?;
        let repositories = self
            .repositories
            .iter()
            .zip(&self.setup.origins)
            .zip(standings);
        let checkouts = repositories.map(|((repository, origin), standing)| {
            Checkout::of_anchor(repository, origin, standing)
        });
        let root = Root::open(self.root.path())?;
        let checkouts = checkouts.collect::<Result<_>>()?;
        let setup = Setup {
            inherited: self.inheritance()?,
            ..(*self.setup).clone()
        };
        Ok(Survey {
            root,
            setup,
            checkouts,
            listing,
            moved_to: self.ledger.moved_to.clone(),
            notices: Vec::new(),
        })
    }
}

/// What the user is told about the paths that do not travel.
pub(super) fn notices<'a>(
    listing: &Listing,
    kinds: impl Iterator<Item = (&'a [u8], Kind)>,
) -> Vec<String> {
    let unseen: Vec<_> = kinds.filter(|(_, kind)| kind.is_unseen()).collect();
    let unseen = |wanted| {
        path::list(
            unseen
                .iter()
                .filter(|(_, kind)| *kind == wanted)
                .map(|(path, _)| path),
        )
    };
    let left = |wanted| {
        let mut paths: Vec<_> = listing
            .left
            .iter()
            .filter(|(why, _)| *why == wanted)
            .map(|(_, path)| path)
            .collect();
        paths.sort();
        path::list(paths)
    };
    let notices = [
        (
            left(Left::Secret),
            "Left out because they look like secrets (name them in .worktreeinclude to send them)",
        ),
        (
            left(Left::Repository),
            "The metadata of nested repositories is left out, though their files travel",
        ),
        (
            left(Left::Special),
            "Left out because they are sockets, pipes or devices",
        ),
        (
            unseen(Kind::Oversized),
            "Left out because they are over sync.max_file_bytes or sync.max_bytes",
        ),
        (
            unseen(Kind::Unreadable),
            "Left out because they cannot be read",
        ),
        (
            path::list(&listing.overflow),
            "There are more files than sync.max_files; among those left out",
        ),
    ];
    notices
        .into_iter()
        .filter_map(|(paths, why)| Some(format!("{why}: {}", paths?)))
        .collect()
}

fn git_notices(checkout: &Checkout, listing: &Listing, top: &Path) -> Vec<String> {
    let files = listing
        .found
        .iter()
        .filter(|found| path::split(&found.path).1 == b".gitattributes" && found.kind.is_file());
    let texts = files
        .filter(|_| !checkout.filters.is_empty())
        .filter_map(|found| fs::read(top.join(native(&found.path))).ok());
    let texts: Vec<Vec<u8>> = texts
        .chain([checkout.origin.seed.attributes.to_vec()])
        .collect();
    let used = |name: &&String| {
        texts
            .iter()
            .any(|text| text.contains_str(format!("filter={name}")))
    };
    let notice = |name| {
        format!(
            "The git filter `{name}` does not run in a session: commits made there hold the working bytes of its files"
        )
    };
    checkout.filters.iter().filter(used).map(notice).collect()
}

fn check_limits(listing: &Listing, rules: &Rules) -> Result<()> {
    let weight = |size: u64| if size > rules.max_file_bytes { 0 } else { size };
    let heaviest = |weight: &dyn Fn(u64) -> u64| {
        let mut tops: BTreeMap<&[u8], u64> = BTreeMap::new();
        for found in &listing.found {
            *tops
                .entry(path::ancestors(&found.path).last().unwrap_or(&found.path))
                .or_default() += weight(found.stamp.size);
        }
        tops.into_iter()
            .max_by_key(|(_, weight)| *weight)
            .map(|(top, _)| path::show(top))
            .unwrap_or_default()
    };
    if listing.overflow.is_some() {
        let what = format!(
            "more than {} files or folders, the largest share in {}",
            rules.max_files,
            heaviest(&|_| 1)
        );
        return Err(Error::Limit {
            what,
            setting: "max_files",
        });
    }
    let total: u64 = listing
        .found
        .iter()
        .map(|found| weight(found.stamp.size))
        .sum();
    if total > rules.max_bytes {
        let what = format!(
            "{total} bytes where {} are allowed, the largest share in {}",
            rules.max_bytes,
            heaviest(&weight)
        );
        return Err(Error::Limit {
            what,
            setting: "max_bytes",
        });
    }
    Ok(())
}
