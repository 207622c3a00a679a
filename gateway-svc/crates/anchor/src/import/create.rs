//! Making an anchor from a survey. It exists once its row does; anything before that is started again.
//!
//! The history is packed while the files are read. A file with the very bytes of its staged object is not stored
//! again, since the pack has it.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use bstr::ByteSlice;
use outrigger_protocol::workspace::{Rules, Seed};
use outrigger_workspace::{
    At, Item, Manifest, Piece, Snapshot, Source, Store,
    git::{Git, Likeness, Repository, Standing, blob_id, lfs},
    parallel::join,
    path::{self, native},
    scan::Keeper,
    snapshot,
    store::flush_folder,
    walk::{Found, Listing},
    write::{Surprise, Writer},
};
use parking_lot::Mutex;
use prost::Message;

use super::{
    Error, Result, Survey,
    checkout::Checkout,
    export,
    job::Job,
    record::{BOOT, Checkpoint, Ledger, Origin, Setup},
    survey,
    work::{self, Place, Version, Work},
};
use gateway_store::workspaces::Update;
use gateway_support::{clock, failpoint};

/// For people and local agents who use git in the anchor. The Gateway's own commands never run a filter.
const LFS_FILTER: &str = "[filter \"lfs\"]\n\tclean = git-lfs clean -- %f\n\tsmudge = git-lfs smudge -- %f\n\
    \tprocess = git-lfs filter-process\n\trequired = true\n";

/// The files found to be in a pack, by repository and row of its index.
type Exact = HashSet<(usize, usize, Piece)>;

impl Work {
    pub fn create(
        slot: &mut Option<Work>,
        place: Arc<Place>,
        name: &str,
        mut survey: Survey,
        private: &[PathBuf],
        job: &Job,
    ) -> Result<Arc<Setup>> {
        if let Some((setup, _)) = job.finish(place.read())? {
            return Ok(Arc::new(setup));
        }
        work::remove(&place.folder)?;
        fs::create_dir_all(&place.tree).at("create", &place.tree)?;
        let mut ledger = Ledger {
            moved_to: survey.moved_to.take(),
            ..Ledger::default()
        };
        survey
            .notices()
            .iter()
            .for_each(|notice| _ = ledger.remember(notice));
        let home = place
            .folder
            .ancestors()
            .nth(2)
            .map(|home| (home, "The Gateway's own home"));
        let keys = private
            .iter()
            .map(|file| (file.as_path(), "A key file of the Gateway's"));
        let left_out = home
            .into_iter()
            .chain(keys)
            .filter_map(|(path, what)| leave_out(&mut survey, path, what));
        let mut notices = left_out.collect::<Result<Vec<_>>>()?;
        let Survey {
            root,
            mut setup,
            checkouts,
            mut listing,
            ..
        } = survey;
        let content = Store::open(&place.folder.join("content"))?;
        let repositories = place.repositories(&setup.rules);
        job.expect(
            2 * listing
                .found
                .iter()
                .filter(|found| found.kind.has_content())
                .map(|found| found.stamp.size)
                .sum::<u64>(),
        );

        let origin = native(&setup.origin);
        let owner = place.session.to_string();
        let (seeds, copied) = thread::scope(|scope| {
            let seeds = scope.spawn(|| {
                let branch = if checkouts.is_empty() {
                    String::new()
                } else {
                    export::free_branch(origin, name)
                };
                let seed = |(checkout, repository): (&Checkout, _)| {
                    let seed = Seed {
                        owner: owner.clone(),
                        branch: branch.clone(),
                        ..checkout.origin.seed.clone()
                    };
                    plant(checkout, repository, seed, setup.history)
                };
                checkouts
                    .iter()
                    .zip(&repositories)
                    .map(seed)
                    .collect::<Result<Vec<_>>>()
            });
            let copied = capture(&root, &mut listing, &checkouts, &content, job).and_then(
                |(scanned, exact)| {
                    let manifest = with_folder(
                        scanned.filled_from(&Manifest::default()),
                        &setup.working_directory,
                    );
                    notices.extend(survey::notices(
                        &listing,
                        scanned.items().map(|(path, item)| (path, item.kind)),
                    ));
                    let likeness: Vec<_> = (0..checkouts.len())
                        .map(|number| likeness(number, &checkouts, &manifest, &listing, &exact))
                        .collect();
                    drop(listing);
                    content.put(manifest.table())?;
                    // The flush waits on the disk while the tree is written. Should a file change meanwhile, it is written
                    // later, from the pack.
                    let flushed = scope.spawn(|| content.flush());
                    let files = manifest.locate(root.path(), |piece| !content.has(piece));
                    let seen = fill(
                        &place.tree,
                        &manifest,
                        &[&content as &dyn Source, &files],
                        job,
                    );
                    join(flushed)?;
                    Ok((manifest, likeness, seen))
                },
            );
            (join(seeds), copied)
        });
        let seeds = seeds?;
        let (manifest, likeness, seen) = copied?;

        let standings = checkouts
            .iter()
            .map(|checkout| standing(checkout, &manifest, &root, &mut notices))
            .collect();
        let base = Version {
            manifest,
            standings,
        };
        let origin = |((checkout, seed), likeness): ((&Checkout, Seed), &Vec<u8>)| {
            let likeness = zstd::bulk::compress(likeness, 1)
                .at("compress", "the index")?
                .into();
            Ok(Origin {
                seed,
                likeness,
                ..checkout.origin.clone()
            })
        };
        setup.origins = checkouts
            .iter()
            .zip(seeds)
            .zip(&likeness)
            .map(origin)
            .collect::<Result<_>>()?;
        setup.name = name.into();
        setup.base = base.state();
        let mut work = Self::new(place, Arc::new(setup), ledger, content)?;
        work.baseline = base.clone();
        work.base = base;
        work.notices = notices;
        work.seen = match seen {
            Err(error) if error.is_stale() => {
                fill(&work.place.tree, &work.base.manifest, &work, job)
            }
            seen => seen,
        }?;
        work.set_repositories(&work.base)?;
        work.record_creation(job)?;
        work.rest();
        Ok(slot.insert(work).setup.clone())
    }

    fn record_creation(&mut self, job: &Job) -> Result<()> {
        let state = self.keep(&self.base)?;
        self.content.flush()?;
        self.place
            .folder
            .ancestors()
            .take(2)
            .try_for_each(flush_folder)?;
        self.ledger = Ledger {
            exported: state
                .repositories
                .iter()
                .map(|repository| repository.head.clone())
                .collect(),
            applied: state.manifest.clone(),
            latest: Checkpoint {
                id: 1,
                at: clock::now(),
                reason: "start".into(),
                state: state.clone(),
                ..Checkpoint::default()
            },
            baseline: state,
            written_at: snapshot::now(),
            boot: BOOT.clone(),
            live_bytes: self.content.size(),
            ..self.ledger.clone()
        };
        let add = vec![(1, self.ledger.latest.encode_to_vec())];
        let setup = self.setup.encode_to_vec();
        let update = Update {
            ledger: self.ledger.encode_to_vec(),
            add,
            ..Update::default()
        };
        Ok(job.finish(self.place.store.update_workspace(
            "workspace.create",
            self.place.session,
            Some(setup),
            update,
        ))?)
    }
}

/// Takes a path with secrets out of a workspace that contains it, and says so if it would have travelled.
fn leave_out(survey: &mut Survey, private: &Path, what: &str) -> Option<Result<String>> {
    let private = private.canonicalize().ok()?;
    let inside = path::bytes(private.strip_prefix(survey.root()).ok()?);
    if inside.is_empty() {
        return Some(Err(Error::Folder {
            path: private,
            source: io::Error::other("it is the Gateway's own home"),
        }));
    }
    let stages = |it: &Checkout| {
        path::below(inside, &it.rules.prefix).and_then(|name| it.standing.index.table().find(name))
    };
    if survey
        .checkouts
        .iter()
        .any(|checkout| stages(checkout).is_some())
    {
        return Some(Err(Error::KeyInGit(private)));
    }
    let count = survey.listing.found.len();
    survey
        .listing
        .found
        .retain(|found| !path::within(&found.path, inside));
    let Rules { exclude, .. } = &mut survey.setup.rules;
    let escaped = inside.iter().flat_map(|&byte| {
        if byte == b'/' {
            vec![byte]
        } else {
            vec![b'\\', byte]
        }
    });
    *exclude = exclude
        .iter()
        .copied()
        .chain(*b"\n/")
        .chain(escaped)
        .collect();
    (survey.listing.found.len() < count)
        .then(|| Ok(format!("{what} is left out: {}", private.display())))
}

/// Reads the files into the content store, apart from those that a pack will hold.
fn capture(
    root: &outrigger_workspace::Root,
    listing: &mut Listing,
    checkouts: &[Checkout],
    content: &Store,
    job: &Job,
) -> Result<(Manifest, Exact)> {
    let exact = Mutex::new(Exact::new());
    let recognise = |path: &[u8], piece, data: &[u8]| {
        let staged = checkouts.iter().enumerate().find_map(|(number, checkout)| {
            let index = &checkout.standing.index;
            let row = index
                .table()
                .find(path::below(path, &checkout.rules.prefix)?)?;
            (index.file(row).1? == blob_id(data, checkout.origin.seed.sha256))
                .then_some((number, row, piece))
        });
        staged.map(|staged| exact.lock().insert(staged)).is_some()
    };
    let keeper = Keeper {
        recognise: &recognise,
        ..Keeper::new(content)
    };
    let scanned = listing.scan(root, &Snapshot::default(), Some(&keeper), &|bytes| {
        job.tick(bytes)
    })?;
    Ok((scanned.manifest, exact.into_inner()))
}

/// The manifest with the working directory in it, even if nothing there travels.
fn with_folder(manifest: Manifest, folder: &[u8]) -> Manifest {
    let missing = std::iter::once(folder)
        .chain(path::ancestors(folder))
        .filter(|folder| !manifest.is_folder(folder));
    manifest.with(missing.map(|folder| (folder, Some(Item::FOLDER))))
}

fn likeness(
    number: usize,
    checkouts: &[Checkout],
    manifest: &Manifest,
    listing: &Listing,
    exact: &Exact,
) -> Vec<u8> {
    let checkout = &checkouts[number];
    let of = |(row, staged): (usize, &snapshot::Stamp)| {
        let (name, id) = checkout.standing.index.file(row);
        let path = path::join(&checkout.rules.prefix, name);
        let content = id.and(manifest.get(&path))?.content;
        if content
            .single()
            .is_some_and(|piece| exact.contains(&(number, row, piece)))
        {
            return Some(Likeness::Exact);
        }
        let Found { stamp, .. } = &listing.found[listing
            .found
            .binary_search_by(|found| found.path.cmp(&path))
            .ok()?];
        // An index holds the low 32 bits of a size, and 0 for a file that git has yet to look at.
        let same = stamp.modified == staged.modified && content.size() as u32 == staged.size as u32;
        (same && staged.size != 0).then_some(Likeness::Clean)
    };
    checkout
        .stamps
        .iter()
        .enumerate()
        .map(|row| of(row).unwrap_or(Likeness::Unknown) as u8)
        .collect()
}

/// Writes the whole tree.
fn fill(tree: &Path, manifest: &Manifest, source: &dyn Source, job: &Job) -> Result<Snapshot> {
    let root = &outrigger_workspace::Root::open(tree)?;
    let seen = &Snapshot::default();
    let changes: Vec<_> = seen.manifest.changes(manifest).collect();
    let writer = Writer {
        root,
        seen,
        source,
        surprise: Surprise::Overwrite,
        tick: &|bytes| job.tick(bytes),
    };
    let written = writer.write(&changes)?.whole()?;
    failpoint!("workspace.copied");
    Ok(written.snapshot(seen, manifest.clone()))
}

/// Where a repository starts. A tracked file that stays home is marked, so that no commit deletes it.
fn standing(
    checkout: &Checkout,
    manifest: &Manifest,
    root: &outrigger_workspace::Root,
    notices: &mut Vec<String>,
) -> Standing {
    let stays = |name: &[u8]| {
        let path = path::join(&checkout.rules.prefix, name);
        manifest.get(&path).is_none()
            && match fs::symlink_metadata(root.path().join(native(&path))) {
                Ok(found) => {
                    !found.is_dir()
                        && path::ancestors(&path).all(|folder| {
                            manifest.get(folder).is_none_or(|item| item == Item::FOLDER)
                        })
                }
                Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
            }
    };
    let mut standing = checkout.standing.clone();
    if let Some(paths) = path::list(
        standing
            .index
            .table()
            .rows()
            .map(|(name, _)| name)
            .filter(|name| stays(name)),
    ) {
        notices.push(format!(
            "Tracked files that are left out are still in the history that a box gets: {paths}"
        ));
        standing.index = standing.index.skipping(stays);
    }
    standing
}

/// Makes the anchor's repository, with its own copy of the recent history and of what is staged.
fn plant(
    checkout: &Checkout,
    repository: &Repository,
    mut seed: Seed,
    history: u32,
) -> Result<Seed> {
    let (boundary, staged) = thread::scope(|scope| {
        let staged = scope.spawn(|| Repository::staged(&checkout.git, &checkout.standing));
        (checkout.boundary(history), join(staged))
    });
    seed.shallow = boundary?;
    repository.init(&seed, LFS_FILTER)?;
    let wanting = Repository::wanting(checkout.standing.commits().chain(&staged?), &[]);
    if checkout.is_partial {
        // Packing in the user's own repository makes git fetch what the clone lacks.
        let shallow: String = seed
            .shallow
            .iter()
            .map(|id| format!("--shallow {id}\n"))
            .collect();
        let feed = |stdin: &mut dyn io::Write| {
            stdin
                .write_all(&[shallow.as_bytes(), &wanting].concat())
                .at("write to", "git")
        };
        let discard = |mut pack| io::copy(&mut pack, &mut io::sink()).at("read from", "git");
        checkout
            .git
            .command("pack-objects --quiet --revs --stdout --window=0")
            .exchange(&|code| code == 0, feed, discard)?;
    }
    let objects = checkout.common_dir.join("objects");
    seed.pack = repository
        .pack(
            &wanting,
            &repository.dir.join("objects/pack"),
            Some(&objects),
        )?
        .unwrap_or_default();
    if !seed.pack.is_empty() {
        repository.keep_pack(&seed.pack)?;
    }
    if seed.lfs {
        export::share_lfs(
            &checkout.common_dir,
            &repository.dir,
            staged_lfs(&checkout.git, &checkout.common_dir)?,
        )?;
    }
    Ok(seed)
}

/// The LFS objects that the index points at. With them, a box can take back an edit to an LFS file.
fn staged_lfs(git: &Git, common_dir: &Path) -> Result<Vec<String>> {
    if !common_dir.join("lfs/objects").exists() {
        return Ok(Vec::new());
    }
    let grep = git.command(
        "grep --cached --no-recurse-submodules --no-color --no-line-number --no-column -h -a -E",
    );
    let lines = grep
        .args(["^oid sha256:[0-9a-f]{64}$", "--", ":(attr:filter=lfs)"])
        .answer()?
        .unwrap_or_default();
    let ids = lines
        .lines()
        .filter_map(|line| line.strip_prefix(b"oid sha256:")?.to_str().ok());
    Ok(ids
        .filter(|id| lfs::is_object_id(id))
        .map(String::from)
        .collect())
}
