//! Making the box's workspace equal to a plan. Frames go into the spool as they arrive, and files are written from it
//! meanwhile, so the disk keeps up with the wire and a cut loses nothing that has crossed it.

use std::{collections::HashSet, fs, path::Path, thread};

use bytes::Bytes;
use outrigger_protocol::workspace::{Frame, Plan, RepositoryUpdate, Seed};
use parking_lot::{Condvar, Mutex};

use super::{Call, Workspace, scan::OWNER_FILE};
use crate::{
    At, Change, Content, Error, Kind, Leftovers, Manifest, Piece, Result, Source, Store, UNWATCHED,
    chunk::Located,
    git::{Borrowed, Index, Repository, Standing, quote_setting},
    parallel, path,
    walk::{Side, Walk},
    write::{Surprise, Writer},
};

/// The spool, as a source that waits for a piece until the frames end.
struct Arrivals<'a> {
    spool: &'a Store,
    ended: Mutex<bool>,
    arrived: Condvar,
}

impl Workspace {
    pub(super) fn write(
        &mut self,
        call: &Call,
        plan: &Plan,
        mut frames: impl Iterator<Item = Frame> + Send,
    ) -> Result<()> {
        let arrivals = Arrivals {
            spool: &call.spool,
            ended: Mutex::new(false),
            arrived: Condvar::new(),
        };
        thread::scope(|scope| {
            let receiving = scope.spawn(|| {
                let received = frames
                    .try_for_each(|frame| call.spool.append(frame).map(|()| arrivals.tell(false)));
                arrivals.tell(true);
                received
            });
            let written = self.follow(call, plan, &arrivals);
            parallel::join(receiving).and(written)
        })?;
        call.spool.clear()
    }

    fn follow(&mut self, call: &Call, plan: &Plan, arrivals: &Arrivals<'_>) -> Result<()> {
        let seen = self
            .seen
            .as_ref()
            .filter(|seen| *seen.manifest.content() == plan.from)
            .ok_or(Error::Missing)?;
        let tables = [&self.tables() as &dyn Source, arrivals];
        let target = Manifest::load(&plan.to, &tables)?;
        // A file over the limits is the only copy, so it stays.
        let stays =
            |change: &Change<'_>| change.from.is_some_and(|item| item.kind == Kind::Oversized);
        let changes: Vec<_> = seen
            .manifest
            .changes(&target)
            .filter(|change| !stays(change))
            .collect();

        let mut wanted: HashSet<Piece> = changes
            .iter()
            .flat_map(|change| change.content().pieces())
            .collect();
        let git_files = plan.repositories.iter().flat_map(|update| &update.files);
        wanted.extend(git_files.flat_map(|file| Content(&file.content).pieces()));
        let donors = seen
            .manifest
            .locate(&self.root, |piece| wanted.contains(piece));
        self.rescue(&changes, &donors, &call.spool)?;
        // A donor that changed since the scan will not be sent, so waiting for it ends with the frames.
        let source = [&donors as &dyn Source, arrivals];

        let lineage = self.lineage_file();
        fs::remove_file(&lineage).ok();
        let mut standings = Vec::new();
        let mut borrowed = Vec::new();
        for update in &plan.repositories {
            let (repository, seed) = self.parts(update)?;
            let state = update.state.clone().unwrap_or_default();
            let index = Index::load(&state.index, &tables, seed.sha256)?;
            self.stock(update, &source)?;
            let git = repository.git.clone();
            borrowed.push(Borrowed::new(
                git,
                &repository.rules.prefix,
                &index,
                &update.likeness,
                &target,
            ));
            standings.push(Standing {
                head: state.head,
                pending: state.pending,
                index,
                refs: Vec::new(),
            });
        }
        self.repositories
            .iter()
            .filter(|own| !target.is_folder(&own.rules.prefix))
            .for_each(|own| own.unlink(&call.root));

        let source = [&donors as &dyn Source, &borrowed, arrivals];
        let writer = Writer {
            root: &call.root,
            seen,
            source: &source,
            surprise: Surprise::Overwrite,
            tick: UNWATCHED,
        };
        let exposes_files = Leftovers::can_result_from(&changes, &self.rules);
        if exposes_files {
            self.leftovers.before_write(Walk::new(
                &call.root,
                Side::Box,
                &self.rules,
                &seen.manifest,
            ))?;
        }
        let mut now = writer
            .write(&changes)?
            .whole()?
            .snapshot(seen, target.clone());
        if exposes_files {
            self.leftovers
                .after_write(Walk::new(&call.root, Side::Box, &self.rules, &target))?;
            // Folders that were ignored are not watched.
            now.watch = None;
        }
        for (update, standing) in plan.repositories.iter().zip(&standings) {
            let (repository, seed) = self.parts(update)?;
            repository.set(seed, standing, &update.likeness, &now)?;
            update.refs.iter().try_for_each(|own| {
                repository.put(&own.name, format!("{}\n", own.id).as_bytes())
            })?;
            repository.put(OWNER_FILE, seed.owner.as_bytes())?;
        }
        self.repositories
            .iter()
            .try_for_each(|repository| repository.link(&call.root))?;
        self.seen = Some(now);
        fs::write(&lineage, &plan.lineage).at("write", &lineage)
    }

    /// Copies into the spool the pieces that one file needs from another which is itself about to change.
    fn rescue(&self, changes: &[Change<'_>], donors: &Located, spool: &Store) -> Result<()> {
        let endangered = |change: &Change<'_>, piece: &Piece| {
            let donor = donors
                .path(piece)
                .and_then(|donor| donor.strip_prefix(&self.root).ok())
                .map(path::bytes);
            donor.is_some_and(|donor| {
                donor != change.path
                    && changes
                        .binary_search_by_key(&donor, |other| other.path)
                        .is_ok()
            })
        };
        let pieces = changes.iter().flat_map(|change| {
            change
                .content()
                .pieces()
                .filter(move |piece| endangered(change, piece))
        });
        spool.copy_from(donors, pieces)
    }

    /// Makes the repository if need be, and gives it its packs and LFS objects.
    fn stock(&self, update: &RepositoryUpdate, source: &dyn Source) -> Result<()> {
        let (repository, seed) = self.parts(update)?;
        if update.reset {
            let dir = &repository.dir;
            fs::remove_file(dir)
                .or_else(|_| fs::remove_file(dir.join(OWNER_FILE)))
                .ok();
            empty(dir, |name| name == "objects" || name == "modules")?;
            empty(&dir.join("objects"), |name| name == "pack")?;
            empty(&dir.join("objects/pack"), |name| {
                name.split('.').next() == Some(&seed.pack)
            })?;
            let word = |path: &Path| {
                format!(
                    "'{}'",
                    path.to_string_lossy()
                        .replace('\'', r"'\''")
                        .replace('%', "%%")
                )
            };
            let filter = |way| {
                quote_setting(&format!(
                    "{} workspace --lfs-{way} {}",
                    word(&self.program),
                    word(dir)
                ))
            };
            let clean = filter("clean");
            let smudge = filter("smudge");
            repository.init(
                seed,
                &format!(
                    "[filter \"lfs\"]\n\tclean = {clean}\n\tsmudge = {smudge}\n\trequired = true\n"
                ),
            )?;
        }
        for file in &update.files {
            repository.put_with(&file.name, |to| {
                Content(&file.content).copy(source, to, &file.name)
            })?;
        }
        if seed.pack.is_empty() {
            Ok(())
        } else {
            repository.keep_pack(&seed.pack)
        }
    }

    fn parts<'a>(&'a self, update: &'a RepositoryUpdate) -> Result<(&'a Repository, &'a Seed)> {
        self.repositories
            .get(update.number as usize)
            .zip(update.seed.as_ref())
            .ok_or(Error::Malformed("the plan"))
    }
}

impl Arrivals<'_> {
    fn tell(&self, ended: bool) {
        *self.ended.lock() = ended;
        self.arrived.notify_all();
    }
}

impl Source for Arrivals<'_> {
    fn read(&self, piece: &Piece) -> Result<Option<Bytes>> {
        self.arrived.wait_while(&mut self.ended.lock(), |ended| {
            !*ended && !self.spool.has(piece)
        });
        self.spool.read(piece)
    }
}

/// Removes everything in a folder but the names to `keep`.
fn empty(folder: &Path, keep: impl Fn(&str) -> bool) -> Result<()> {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        if !entry.file_name().to_str().is_some_and(&keep) {
            fs::remove_file(&path)
                .or_else(|_| fs::remove_dir_all(&path))
                .at("remove", &path)?;
        }
    }
    Ok(())
}
