//! What is in memory for an anchor that is in use, and reading the anchor as it stands.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use outrigger_protocol::{control, ids::SessionId};
use outrigger_workspace::{
    At, Leftovers, Manifest, NameCache, Piece, Root, Snapshot, Source, Watch,
    git::{Borrowed, Index, Likeness, Repository, Standing},
    path,
    scan::Keeper,
    snapshot,
    table::Table,
    walk::{Left, Listing, Side, Walk},
    write::tag,
};
use prost::Message;
use tempfile::TempDir;

use super::{
    Error, Result,
    job::Job,
    record::{Checkpoint, Ledger, Setup, State},
    survey,
};
use gateway_config::workspace::Publish;
use gateway_store::{Store, workspaces::Update};

/// Notices that are remembered as given.
const MAX_TOLD: usize = 100;

/// Where a session's workspace is kept.
pub(super) struct Place {
    pub session: SessionId,
    pub folder: PathBuf,
    pub tree: PathBuf,
    pub store: Store,
    pub publish: Publish,
}

pub(super) struct Work {
    pub place: Arc<Place>,
    pub setup: Arc<Setup>,
    /// As stored.
    pub ledger: Ledger,
    pub root: Root,
    pub repositories: Vec<Repository>,
    /// Shared with a transfer while that waits for its box.
    pub content: Arc<outrigger_workspace::Store>,
    pub seen: Snapshot,
    pub leftovers: Leftovers,
    pub base: Version,
    pub baseline: Version,
    /// Given with the next result that has room for them.
    pub notices: Vec<String>,
    /// The last summary of changes, and the state that it is of.
    pub summary: Option<(State, control::Changes)>,
    /// Whether a box was the last to get or give the work, which makes the anchor worth watching.
    pub is_away: bool,
    borrowed: OnceLock<Vec<Borrowed>>,
    names: NameCache,
}

/// A [`State`] with its tables in memory.
#[derive(Clone, Default)]
pub(super) struct Version {
    pub manifest: Manifest,
    pub standings: Vec<Standing>,
}

/// The anchor as a scan found it.
pub(super) struct Look {
    pub version: Version,
    /// Just before the scan, in nanoseconds.
    pub at: i64,
    /// Only a scan can tell.
    pub has_ignored: Option<bool>,
    /// Names the paths that stay behind for another reason. Likewise.
    pub left_out: Option<String>,
    seen: Snapshot,
    notices: Vec<String>,
}

impl Place {
    pub fn new(workspaces: &Path, session: SessionId, store: Store, publish: Publish) -> Self {
        let folder = workspaces.join(session.to_string());
        Self {
            session,
            tree: folder.join("tree"),
            folder,
            store,
            publish,
        }
    }

    pub async fn read(&self) -> Result<Option<(Setup, Ledger)>> {
        let Some((setup, ledger)) = self.store.workspace(self.session).await? else {
            return Ok(None);
        };
        Ok(Some((
            Setup::decode(&setup[..])?,
            Ledger::decode(&ledger[..])?,
        )))
    }

    /// Newest first.
    pub async fn checkpoints(&self) -> Result<Vec<Checkpoint>> {
        self.store
            .checkpoints(self.session)
            .await?
            .iter()
            .map(|data| Ok(Checkpoint::decode(&data[..])?))
            .collect()
    }

    pub fn repositories(&self, rules: &outrigger_protocol::workspace::Rules) -> Vec<Repository> {
        rules
            .repositories
            .iter()
            .map(|rules| Repository::new(&self.tree, "../git", rules, Side::Gateway))
            .collect()
    }

    pub fn open_tree(&self) -> Result<Root> {
        fs::create_dir_all(&self.tree).at("create", &self.tree)?;
        Ok(Root::open(&self.tree)?)
    }

    /// A folder that goes when it is dropped, or else when the anchor is next loaded.
    pub fn scratch(&self) -> Result<TempDir> {
        let folder = self.folder.join("scratch");
        Ok(fs::create_dir_all(&folder)
            .and_then(|()| TempDir::new_in(&folder))
            .at("create", &folder)?)
    }
}

impl Version {
    pub fn state(&self) -> State {
        let repositories = self.standings.iter().map(Standing::state).collect();
        State {
            manifest: self.manifest.content().clone(),
            repositories,
        }
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.standings
            .iter()
            .map(|standing| standing.index.table())
            .chain([self.manifest.table()])
    }
}

impl Work {
    pub fn load(place: Arc<Place>, setup: Arc<Setup>, job: &Job) -> Result<Self> {
        let (_, ledger) = job.finish(place.read())?.ok_or(Error::Deleted)?;
        remove(&place.folder.join("scratch"))?;
        let content = outrigger_workspace::Store::open(&place.folder.join("content"))?;
        let mut work = Self::new(place, setup, ledger, content)?;
        work.seen = Snapshot::load(&work.place.folder.join("seen"));
        work.base = work.version(&work.setup.base)?;
        work.repositories
            .iter()
            .try_for_each(Repository::protect_objects)?;
        work.baseline = work
            .version(&work.ledger.baseline)
            .or_else(|_| work.recover_baseline(job))?;
        Ok(work)
    }

    pub fn new(
        place: Arc<Place>,
        setup: Arc<Setup>,
        ledger: Ledger,
        content: outrigger_workspace::Store,
    ) -> Result<Self> {
        let root = place.open_tree()?;
        let repositories = place.repositories(&setup.rules);
        let (seen, base, baseline, notices, summary, is_away, borrowed, names) = Default::default();
        Ok(Self {
            leftovers: Leftovers::load(place.folder.join("leftovers")),
            content: Arc::new(content),
            place,
            setup,
            ledger,
            root,
            repositories,
            seen,
            base,
            baseline,
            notices,
            summary,
            is_away,
            borrowed,
            names,
        })
    }

    /// Opens the tree afresh, since a person may have removed or replaced it.
    pub fn wake(&mut self) -> Result<()> {
        self.root = self.place.open_tree()?;
        Ok(self
            .repositories
            .iter()
            .try_for_each(|repository| repository.link(&self.root))?)
    }

    /// Lets go of what only an operation needs.
    pub fn rest(&mut self) {
        self.content.rest();
        self.borrowed
            .get()
            .into_iter()
            .flatten()
            .for_each(Borrowed::rest);
        // The cache only saves time.
        self.seen.save(&self.place.folder.join("seen")).ok();
    }

    pub fn version(&self, state: &State) -> Result<Version> {
        let standing = |(number, own): (usize, &outrigger_protocol::workspace::RepositoryState)| {
            let index = self.index(number, &own.index)?;
            Ok(Standing {
                head: own.head.clone(),
                pending: own.pending.clone(),
                index,
                refs: Vec::new(),
            })
        };
        let standings = state
            .repositories
            .iter()
            .enumerate()
            .map(standing)
            .collect::<Result<_>>()?;
        Ok(Version {
            manifest: self.manifest(&state.manifest)?,
            standings,
        })
    }

    pub fn manifest(&self, content: &[u8]) -> Result<Manifest> {
        let loaded = [
            &self.baseline.manifest,
            &self.base.manifest,
            &self.seen.manifest,
        ]
        .into_iter()
        .find(|own| own.content() == content);
        // Most of it is usually in the baseline, which needs no unpacking.
        let source = [self.baseline.manifest.table() as &dyn Source, &self.content];
        Ok(loaded
            .cloned()
            .map_or_else(|| Manifest::load(content, &source), Ok)
            .map_err(|error| self.explain(error))?)
    }

    pub fn index(&self, number: usize, content: &[u8]) -> Result<Index> {
        let mut loaded = [&self.baseline, &self.base]
            .into_iter()
            .filter_map(|version| Some(&version.standings.get(number)?.index));
        let loaded = loaded.find(|own| own.table().content() == content).cloned();
        let load = || {
            Index::load(
                content,
                &self.content,
                self.setup.origins[number].seed.sha256,
            )
        };
        Ok(loaded
            .map_or_else(load, Ok)
            .map_err(|error| self.explain(error))?)
    }

    /// Whether the piece is in the content file or in the starting history.
    pub fn has(&self, piece: &Piece) -> bool {
        self.content.has(piece) || self.borrowed().iter().any(|borrowed| borrowed.has(piece))
    }

    pub fn borrowed(&self) -> &Vec<Borrowed> {
        let borrow = |(number, repository): (usize, &Repository)| {
            let index = &self.base.standings[number].index;
            let likeness = self.base_likeness(number);
            Borrowed::new(
                repository.git.clone(),
                &repository.rules.prefix,
                index,
                &likeness,
                &self.base.manifest,
            )
        };
        self.borrowed
            .get_or_init(|| self.repositories.iter().enumerate().map(borrow).collect())
    }

    fn base_likeness(&self, number: usize) -> Vec<u8> {
        let rows = self.base.standings[number].index.table().len();
        zstd::bulk::decompress(&self.setup.origins[number].likeness, rows).unwrap_or_default()
    }

    /// For each row of a version's index, what is known from the start about its working file.
    pub fn likeness(&self, number: usize, version: &Version) -> Vec<u8> {
        let index = &version.standings[number].index;
        let base = &self.base.standings[number].index;
        let known = self.base_likeness(number);
        if index == base && version.manifest == self.base.manifest {
            return known;
        }
        let of = |row| {
            let (name, id) = index.file(row);
            let before = base
                .table()
                .find(name)
                .filter(|&before| base.file(before).1 == id)?;
            let path = path::join(&self.repositories[number].rules.prefix, name);
            known
                .get(before)
                .copied()
                .filter(|_| version.manifest.get(&path) == self.base.manifest.get(&path))
        };
        (0..index.table().len())
            .map(|row| of(row).unwrap_or(Likeness::Unknown as u8))
            .collect()
    }

    pub fn standings(&self) -> Result<Vec<Standing>> {
        Ok(self
            .repositories
            .iter()
            .map(Repository::read)
            .collect::<Result<_, _>>()?)
    }

    pub fn list(&self, standings: &[Standing], watch: Option<&Watch>) -> Result<Listing> {
        let indexes: Vec<Index> = standings
            .iter()
            .map(|standing| standing.index.clone())
            .collect();
        let walk = Walk::new(
            &self.root,
            Side::Gateway,
            &self.setup.rules,
            &self.baseline.manifest,
        );
        Ok(Walk {
            indexes: &indexes,
            leftovers: Some(&self.leftovers),
            names: Some(&self.names),
            watch,
            ..walk
        }
        .list()?)
    }

    /// Scans the anchor, and stores the content that is new.
    pub fn look(&self, standings: Vec<Standing>, job: &Job) -> Result<Look> {
        let at = snapshot::now();
        let watch = self.is_away.then(|| self.seen.next_watch()).flatten();
        let mut listing = self.list(&standings, watch.as_ref())?;
        let elsewhere = |piece: &Piece| self.has(piece);
        let has_cached = self.seen.manifest == self.baseline.manifest;
        let keeper = Keeper {
            elsewhere: &elsewhere,
            has_cached,
            ..Keeper::new(&self.content)
        };
        let mut seen = listing.scan(&self.root, &self.seen, Some(&keeper), &|_| job.check())?;
        seen.watch = watch;
        listing.left.retain(|(why, _)| *why != Left::Special);
        let notices = survey::notices(
            &listing,
            seen.manifest.items().map(|(path, item)| (path, item.kind)),
        );
        let unseen = seen
            .manifest
            .items()
            .filter(|(_, item)| item.kind.is_unseen())
            .map(|(path, _)| path);
        let left_out = path::list(listing.left.iter().map(|(_, path)| &path[..]).chain(unseen));
        let version = Version {
            manifest: seen.manifest.filled_from(&self.baseline.manifest),
            standings,
        };
        Ok(Look {
            version,
            at,
            has_ignored: Some(listing.has_ignored),
            left_out,
            seen,
            notices,
        })
    }

    /// Like [`Self::look`], where nobody should have been working, so that a watch can stand in for the scan.
    pub fn glance(&self, standings: Vec<Standing>, job: &Job) -> Result<Look> {
        let at = snapshot::now();
        if !self.seen.is_current(&self.root) {
            return self.look(standings, job);
        }
        let version = Version {
            manifest: self.seen.manifest.filled_from(&self.baseline.manifest),
            standings,
        };
        Ok(Look {
            version,
            at,
            has_ignored: None,
            left_out: None,
            seen: self.seen.clone(),
            notices: vec![],
        })
    }

    /// Takes over a scan's stat cache and notices.
    pub fn note(&mut self, look: &mut Look) {
        self.seen = std::mem::take(&mut look.seen);
        self.notices.append(&mut look.notices);
    }

    pub fn look_now(&mut self, job: &Job) -> Result<Look> {
        let mut look = self.look(self.standings()?, job)?;
        self.note(&mut look);
        Ok(look)
    }

    /// Stores a ledger and the rest of an update, once the content that they name is durable.
    pub fn commit(
        &mut self,
        name: &'static str,
        ledger: Ledger,
        update: Update,
        job: &Job,
    ) -> Result<()> {
        if ledger != self.ledger || !update.pin.is_empty() || update.keep.is_some() {
            self.content.flush()?;
            let spare = ledger
                .diverged
                .as_ref()
                .map_or(0, |diverged| diverged.checkpoint);
            let update = Update {
                ledger: ledger.encode_to_vec(),
                spare,
                ..update
            };
            job.finish(
                self.place
                    .store
                    .update_workspace(name, self.place.session, None, update),
            )?;
            self.ledger = ledger;
        }
        Ok(())
    }

    /// Stores a version's tables, and gives its state.
    pub fn keep(&self, version: &Version) -> Result<State> {
        version
            .tables()
            .try_for_each(|table| self.content.put(table).map(drop))?;
        Ok(version.state())
    }

    /// The notices that have not been given before.
    pub fn tell(&mut self, job: &Job) -> Result<Vec<String>> {
        let mut ledger = self.ledger.clone();
        let mut notices = std::mem::take(&mut self.notices);
        notices.retain(|notice| ledger.remember(notice));
        self.commit("workspace.told", ledger, Update::default(), job)?;
        Ok(notices)
    }
}

impl Ledger {
    /// Notes a notice as given, and tells whether it is new.
    pub fn remember(&mut self, notice: &str) -> bool {
        let hash = tag(notice.as_bytes());
        let new = !self.told.contains(&hash);
        self.told.extend(new.then_some(hash));
        self.told.drain(..self.told.len().saturating_sub(MAX_TOLD));
        new
    }
}

/// Removes a folder, if it is there.
pub(super) fn remove(folder: &Path) -> outrigger_workspace::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        // Tools such as Go's leave read-only folders behind.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            outrigger_workspace::git::Run::new("chmod", folder)
                .args(["-R", "u+rwX", "."])
                .output()
                .ok();
            fs::remove_dir_all(folder).at("remove", folder)
        }
        removed => removed.at("remove", folder),
    }
}
