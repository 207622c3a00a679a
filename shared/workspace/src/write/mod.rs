//! Carrying out changes in a tree: removals, then folders, then files.
//!
//! Each path is checked just before it is touched, and a file is replaced in one step, unless a little of a large one
//! changes. A change that is already made is skipped, so running the same changes again finishes an interrupted run.

mod delta_base;

use self::delta_base::Earlier;
use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Seek, Write},
    os::fd::BorrowedFd,
    path::Path,
};

use rustix::{
    fs::{
        AtFlags, CWD, Mode, OFlags, Stat, Timespec, Timestamps, fchmod, fstat, futimens, mkdirat,
        openat, renameat, statat, symlinkat, unlinkat,
    },
    io::Errno,
};

use crate::{
    At, Change, Content, Error, Item, Kind, Manifest, Result, Root, Snapshot, Source, Tick,
    frame::TARGET,
    parallel,
    path::{self, MAX_PATH, native},
    root::{Cursor, is_absent},
    scan::{self, Reading, Stop},
    stat_cache::{COARSE_TICK, FILE_COST, SECOND, Stamp, TICK, kind_of, now},
};

const TEMPORARY: &str = ".outrigger-partial-";
const TAG_DIGITS: usize = 16;

/// What to do on finding something that is neither the change's `from` nor its `to`.
#[derive(Clone, Copy, PartialEq)]
pub enum Surprise<'a> {
    Overwrite,
    /// Move it into this folder.
    SetAside(&'a Path),
    /// Leave it, and report the path as failed.
    Refuse,
}

pub struct Writer<'a> {
    pub root: &'a Root,
    /// The last scan of the tree.
    pub seen: &'a Snapshot,
    pub source: &'a dyn Source,
    pub surprise: Surprise<'a>,
    pub tick: Tick<'a>,
}

#[derive(Default)]
pub struct Written<'a> {
    stamps: Vec<(&'a [u8], Stamp)>,
    pub set_aside: Vec<&'a [u8]>,
    /// Paths that this tree cannot take, with the reason. A fault of the whole disk is an error instead.
    pub failed: Vec<(&'a [u8], String)>,
}

/// What is at a path, compared with a change.
#[derive(PartialEq)]
enum Finding {
    Nothing,
    From,
    To,
    Other,
}

/// One thread's share of the work.
struct Hand<'w, 'a> {
    writer: &'w Writer<'w>,
    cursor: Cursor<'w>,
    written: Written<'a>,
}

impl Writer<'_> {
    /// The changes are sorted by path.
    pub fn write<'a>(&self, changes: &[Change<'a>]) -> Result<Written<'a>> {
        let is_folder = |item: Option<Item<'_>>| item.map(|item| item.kind == Kind::Folder);
        let select = |pick: &dyn Fn(Option<bool>, Option<bool>) -> bool| -> Vec<&Change<'a>> {
            changes
                .iter()
                .filter(|change| pick(is_folder(change.from), is_folder(change.to)))
                .collect()
        };
        let old_files = select(&|from, to| from == Some(false) && to != Some(false));
        let mut old_folders = select(&|from, to| from == Some(true) && to != Some(true));
        old_folders.reverse();
        // Files with equal content are written together, while it is unpacked.
        let mut files = select(&|_, to| to == Some(false));
        let mut first = HashMap::new();
        let order: Vec<usize> = files
            .iter()
            .enumerate()
            .map(|(at, file)| *first.entry(file.content()).or_insert(at))
            .collect();
        let mut numbered: Vec<_> = order.into_iter().zip(files).collect();
        numbered.sort_by_key(|(order, _)| *order);
        files = numbered.into_iter().map(|(_, file)| file).collect();

        let mut written = Written::default();
        let mut run =
            |batches: Vec<&[&Change<'a>]>,
             step: for<'w> fn(&mut Hand<'w, 'a>, &Change<'a>) -> Result<(), Stop>| {
                for part in parallel::map(&batches, |batch| self.batch(batch, step))? {
                    written.stamps.extend(part.stamps);
                    written.set_aside.extend(part.set_aside);
                    written.failed.extend(part.failed);
                }
                Result::Ok(())
            };
        let weight = |change: &&Change<'_>| change.content().size() + FILE_COST;
        run(
            parallel::batches(&old_files, TARGET, weight),
            |hand, change| hand.remove_file(change),
        )?;
        run(vec![&old_folders], |hand, change| {
            hand.remove_folder(change)
        })?;
        run(vec![&select(&|_, to| to == Some(true))], |hand, change| {
            hand.make_folder(change)
        })?;
        run(parallel::batches(&files, TARGET, weight), |hand, change| {
            hand.put(change)
        })?;
        written.stamps.sort_unstable_by_key(|(path, _)| *path);
        Ok(written)
    }

    fn batch<'a>(
        &self,
        batch: &[&Change<'a>],
        step: for<'w> fn(&mut Hand<'w, 'a>, &Change<'a>) -> Result<(), Stop>,
    ) -> Result<Written<'a>> {
        let mut hand = Hand {
            writer: self,
            cursor: self.root.cursor(),
            written: Written::default(),
        };
        for change in batch {
            let mut result = step(&mut hand, change);
            let denied = matches!(&result, Err(Stop::File(error)) if error.kind() == io::ErrorKind::PermissionDenied);
            if denied && self.surprise == Surprise::Overwrite {
                let folder = hand.cursor.folder(path::split(change.path).0);
                folder
                    .and_then(|folder| fchmod(folder, Mode::from_raw_mode(0o755)))
                    .ok();
                result = step(&mut hand, change);
            }
            match result {
                Ok(()) | Err(Stop::Secret) => {}
                Err(Stop::Scan(error)) => return Err(error),
                Err(Stop::File(error)) if is_about_the_path(&error) => {
                    hand.written.failed.push((change.path, error.to_string()))
                }
                Err(Stop::File(error)) => {
                    return Err(error).at("write", self.root.path().join(native(change.path)));
                }
            }
        }
        Ok(hand.written)
    }
}

impl<'a> Hand<'_, 'a> {
    fn remove_file(&mut self, change: &Change<'a>) -> Result<(), Stop> {
        let (folder, name) = path::split(change.path);
        match self.find(change)? {
            (Finding::Nothing | Finding::To, _) => Ok(()),
            (Finding::From, _) => Ok(unlinkat(
                self.cursor.folder(folder)?,
                name,
                AtFlags::empty(),
            )?),
            (Finding::Other, stat) => self.clear(change.path, stat),
        }
    }

    /// A folder that still holds files which do not travel stays.
    fn remove_folder(&mut self, change: &Change<'a>) -> Result<(), Stop> {
        let (folder, name) = path::split(change.path);
        match self
            .cursor
            .folder(folder)
            .and_then(|folder| unlinkat(folder, name, AtFlags::REMOVEDIR))
        {
            Err(error)
                if !is_absent(error) && error != Errno::NOTEMPTY && error != Errno::EXIST =>
            {
                Err(error.into())
            }
            _ => Ok(()),
        }
    }

    fn make_folder(&mut self, change: &Change<'a>) -> Result<(), Stop> {
        let (folder, name) = path::split(change.path);
        let mode = Mode::from_raw_mode(0o777);
        match mkdirat(self.cursor.make_folder(folder)?, name, mode) {
            Err(Errno::EXIST) => {}
            made => return Ok(made?),
        }
        let stat = self.stat(change.path)?;
        if stat.as_ref().and_then(kind_of) != Some(Kind::Folder) {
            self.clear(change.path, stat)?;
            mkdirat(self.cursor.folder(folder)?, name, mode)?;
        }
        Ok(())
    }

    fn put(&mut self, change: &Change<'a>) -> Result<(), Stop> {
        let writer = self.writer;
        let (folder, name) = path::split(change.path);
        let Some(item) = change.to else { return Ok(()) };
        if writer.surprise == Surprise::Overwrite && change.from.is_none() {
            match writer.create(self.cursor.make_folder(folder)?, name, item, None, None) {
                Err(Stop::File(error)) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => return made.and_then(|made| self.note(change.path, made)),
            }
        }
        let (finding, stat) = self.find(change)?;
        if finding == Finding::To {
            return Ok(());
        }
        let parent = self.cursor.make_folder(folder)?;
        let earlier = Earlier::open(writer.seen, parent, change.path);
        // The user's own folder never shows a file half changed.
        if let Some(earlier) = earlier
            .as_ref()
            .filter(|_| finding == Finding::From && writer.surprise != Surprise::Refuse)
            && let Some(file) = earlier.patch(parent, name, item, writer.source)?
        {
            let modified = writer.backdate(&file);
            return self.note(change.path, Some((file, modified)));
        }
        let temporary = temporary_name(name);
        unlinkat(parent, &temporary[..], AtFlags::empty()).ok();
        let old = stat.filter(|stat| kind_of(stat).is_some_and(Kind::is_file));
        let made = writer.create(parent, &temporary, item, old, earlier)?;
        let mut replace = || {
            let latest = self.stat(change.path)?;
            if finding == Finding::Other
                || latest.as_ref().map(Stamp::of) != stat.as_ref().map(Stamp::of)
            {
                self.clear(change.path, latest)?;
            }
            let parent = self.cursor.folder(folder)?;
            Ok(renameat(parent, &temporary[..], parent, name)?)
        };
        if let Err(error) = replace() {
            unlinkat(
                self.cursor.folder(folder)?,
                &temporary[..],
                AtFlags::empty(),
            )
            .ok();
            return Err(error);
        }
        self.note(change.path, made)
    }

    /// Keeps the stamp of a written file, if the file system kept its past modification time exactly.
    fn note(&mut self, path: &'a [u8], made: Option<(File, i64)>) -> Result<(), Stop> {
        if let Some((file, modified)) = made {
            let stamp = Stamp::of(&fstat(file)?);
            self.written
                .stamps
                .extend((stamp.modified == modified).then_some((path, stamp)));
        }
        Ok(())
    }

    fn stat(&mut self, path: &[u8]) -> Result<Option<Stat>, Errno> {
        let (folder, name) = path::split(path);
        match self
            .cursor
            .folder(folder)
            .and_then(|folder| statat(folder, name, AtFlags::SYMLINK_NOFOLLOW))
        {
            Err(error) if is_absent(error) => Ok(None),
            stat => stat.map(Some),
        }
    }

    fn find(&mut self, change: &Change<'_>) -> Result<(Finding, Option<Stat>), Stop> {
        let Some(stat) = self.stat(change.path)? else {
            return Ok((Finding::Nothing, None));
        };
        let kind = kind_of(&stat);
        let stamp = Stamp::of(&stat);
        let judge = |item: Item<'_>| match Some(item) {
            item if item == change.to => Finding::To,
            item if item == change.from && item != Some(Item::FOLDER) => Finding::From,
            _ => Finding::Other,
        };
        let could_be =
            |item: &Item<'_>| Some(item.kind) == kind && item.content.size() == stamp.size;
        let finding = match self
            .writer
            .seen
            .get(change.path)
            .filter(|(_, seen)| *seen == stamp)
        {
            _ if kind == Some(Kind::Folder) => judge(Item::FOLDER),
            _ if self.writer.surprise == Surprise::Overwrite => Finding::From,
            Some((item, _)) => judge(item),
            None if !change.from.iter().chain(&change.to).any(could_be) => Finding::Other,
            None => {
                match scan::read(&mut self.cursor, change.path, stamp.size, |_, _, _| Ok(()))
                    .map_err(Stop::Scan)?
                {
                    Reading::Read(kind, content, _) => judge(Item {
                        kind,
                        content: Content(&content),
                    }),
                    _ => Finding::Other,
                }
            }
        };
        Ok((finding, Some(stat)))
    }

    /// Deals with a surprise at the path.
    fn clear(&mut self, path: &'a [u8], stat: Option<Stat>) -> Result<(), Stop> {
        let (Some(stat), (folder, name)) = (stat, path::split(path)) else {
            return Ok(());
        };
        let parent = self.cursor.folder(folder)?;
        match self.writer.surprise {
            Surprise::Overwrite if kind_of(&stat) == Some(Kind::Folder) => {
                fs::remove_dir_all(self.writer.root.path().join(native(path)))?;
            }
            Surprise::Overwrite => unlinkat(parent, name, AtFlags::empty())?,
            Surprise::SetAside(aside) => {
                let own = aside.join(tag(&[path, &now().to_le_bytes()].concat()));
                fs::create_dir_all(&own)?;
                renameat(parent, name, CWD, own.join(native(name)))?;
                self.written.set_aside.push(path);
            }
            Surprise::Refuse => {
                return Err(io::Error::other("it changed at the last moment").into());
            }
        }
        Ok(())
    }
}

impl Writer<'_> {
    fn pour(
        &self,
        content: Content<'_>,
        earlier: Option<&Earlier<'_>>,
        file: &mut File,
    ) -> Result<(), Stop> {
        for piece in content.pieces() {
            if !earlier.map_or(Ok(false), |earlier| earlier.copy(&piece, file))? {
                file.write_all(&self.source.need(&piece).map_err(Stop::Scan)?)?;
            }
            (self.tick)(piece.size() as u64).map_err(Stop::Scan)?;
        }
        if earlier.is_none_or(Earlier::is_unchanged) {
            return Ok(());
        }
        file.rewind()?;
        self.pour(content, None, file)
    }

    /// Gives a written file a modification time that is already past, and returns that.
    fn backdate(&self, file: &File) -> i64 {
        // A new tree has no build outputs to be newer than, so it can be old enough for git to trust its index.
        let past = (now()
            - if self.seen.manifest.table().is_empty() {
                COARSE_TICK
            } else {
                TICK
            })
            | 1;
        let time = Timespec {
            tv_sec: past / SECOND,
            tv_nsec: past % SECOND,
        };
        futimens(
            file,
            &Timestamps {
                last_access: time,
                last_modification: time,
            },
        )
        .ok();
        past
    }

    /// Makes a link, or a file with the permissions of the one that it replaces, which it gives with its time.
    fn create(
        &self,
        folder: BorrowedFd<'_>,
        name: &[u8],
        item: Item<'_>,
        old: Option<Stat>,
        earlier: Option<Earlier<'_>>,
    ) -> Result<Option<(File, i64)>, Stop> {
        if item.kind == Kind::Link {
            if item.content.size() > MAX_PATH as u64 {
                return Err(Errno::NAMETOOLONG.into());
            }
            symlinkat(
                item.content.load(self.source).map_err(Stop::Scan)?,
                folder,
                name,
            )?;
            return Ok(None);
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = if item.kind == Kind::Executable {
            0o777
        } else {
            0o666
        };
        let mut file = File::from(openat(folder, name, flags, Mode::from_raw_mode(mode))?);
        let mut fill = || {
            if let Some(old) = old {
                let mode = match item.kind {
                    kind if Some(kind) == kind_of(&old) => old.st_mode,
                    Kind::Executable => old.st_mode | 0o100 | (old.st_mode & 0o044) >> 2,
                    _ => old.st_mode & !0o111,
                };
                fchmod(&file, Mode::from_raw_mode(mode & 0o777))?;
            }
            self.pour(item.content, earlier.as_ref(), &mut file)?;
            Ok(self.backdate(&file))
        };
        let modified =
            fill().inspect_err(|_: &Stop| _ = unlinkat(folder, name, AtFlags::empty()))?;
        Ok(Some((file, modified)))
    }
}

impl Written<'_> {
    /// The stat cache of the tree, which was `before` and now is `manifest`.
    pub fn snapshot(&self, before: &Snapshot, manifest: Manifest) -> Snapshot {
        let mut next = 0;
        let mut watch = before.watch.clone();
        let stamp = |(path, item): (&[u8], Item<'_>)| {
            let kept = before
                .seek(path, &mut next)
                .filter(|(old, _)| *old == item)
                .map(|(_, stamp)| stamp);
            if kept.is_none() && item == Item::FOLDER {
                // It may have been there already, ignored and so not watched.
                watch = None;
            }
            let written = self
                .stamps
                .binary_search_by_key(&path, |(path, _)| path)
                .map(|at| self.stamps[at].1);
            written.ok().or(kept).unwrap_or_default()
        };
        let stamps = manifest.items().map(stamp).collect();
        let cost: u64 = self
            .stamps
            .iter()
            .map(|(_, stamp)| stamp.size + FILE_COST)
            .sum();
        Snapshot {
            manifest,
            stamps,
            unsaved: before.unsaved + cost,
            watch,
        }
    }

    /// Fails if any path did.
    pub fn whole(self) -> Result<Self> {
        match self.failed.first() {
            Some((path, reason)) => Err(Error::Io {
                action: "write",
                path: path::show(path),
                source: io::Error::other(reason.clone()),
            }),
            None => Ok(self),
        }
    }
}

/// The name of a file while it is half written. It follows from the real name, so the next attempt takes it over.
pub fn temporary_name(name: &[u8]) -> Vec<u8> {
    format!("{TEMPORARY}{}", tag(name)).into_bytes()
}

pub(crate) fn is_temporary(name: &[u8]) -> bool {
    name.strip_prefix(TEMPORARY.as_bytes())
        .is_some_and(|tag| tag.len() == TAG_DIGITS)
}

/// A short, safe file name that stands for any bytes.
pub fn tag(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..TAG_DIGITS].into()
}

fn is_about_the_path(error: &io::Error) -> bool {
    const OF_THE_PATH: [Errno; 6] = [
        Errno::ILSEQ,
        Errno::INVAL,
        Errno::NAMETOOLONG,
        Errno::ACCESS,
        Errno::PERM,
        Errno::EXIST,
    ];
    Errno::from_io_error(error).is_none_or(|errno| is_absent(errno) || OF_THE_PATH.contains(&errno))
}
