//! Turning a listing into a manifest, reading only the files that the stat cache cannot vouch for.
//!
//! A [`ContentSink`] stores exactly the bytes that were hashed. So a manifest never names content
//! that was lost because its file changed again.
//!
//! - `file`: reading one file that may be changing.

pub(crate) mod file;

use self::file::{FileReading, ReadChunk};
use crate::{
    ChunkId, ChunkStore, FileKind, Manifest, ManifestItem, OnProgress, Result, StatCache, TreeRoot,
    error::FileError,
    frame::{FramePacker, TARGET_FRAME_BYTES},
    listing::{ListedPath, Listing, SkipReason},
    parallel, secret,
    stamp::FileStamp,
    stat_cache::FILE_OPEN_COST,
};

/// What each file adds to the weight of a batch besides its size, so that batches of tiny files
/// end.
const BATCH_WEIGHT_PER_FILE: u64 = 256;

/// Stores content as a scan reads it, unless the content is safe already.
pub struct ContentSink<'a> {
    /// Where new chunks go.
    pub store: &'a ChunkStore,
    /// Whether a chunk can be had from somewhere other than the store.
    pub is_chunk_elsewhere: &'a (dyn Fn(&ChunkId) -> bool + Sync),
    /// Whether a file of one chunk can be had from somewhere else, given its path, id and bytes.
    pub is_file_elsewhere: RecogniseFile<'a>,
    /// Whether every chunk that the stat cache names is known to be safe, which spares looking.
    pub has_all_cached: bool,
}

type RecogniseFile<'a> = &'a (dyn Fn(&[u8], ChunkId, &[u8]) -> bool + Sync);

/// Reads the files of one scan.
struct ContentReader<'a> {
    root: &'a TreeRoot,
    sink: Option<&'a ContentSink<'a>>,
    on_progress: OnProgress<'a>,
}

impl<'a> ContentSink<'a> {
    /// A sink that stores every chunk that the store lacks.
    pub fn new(store: &'a ChunkStore) -> Self {
        Self {
            store,
            is_chunk_elsewhere: &|_| false,
            is_file_elsewhere: &|_, _, _| false,
            has_all_cached: false,
        }
    }

    fn has(&self, chunk: &ChunkId) -> bool {
        self.store.has(chunk) || (self.is_chunk_elsewhere)(chunk)
    }

    /// Whether all the chunks of an item from the stat cache are safe.
    fn has_cached_item(&self, item: &ManifestItem<'_>) -> bool {
        self.has_all_cached || item.chunks.ids().all(|chunk| self.has(&chunk))
    }

    /// Whether a chunk that was just read from the file at `path` must be stored.
    fn needs(&self, path: &[u8], chunk: &ReadChunk<'_>) -> bool {
        let is_recognised =
            chunk.is_whole_file && (self.is_file_elsewhere)(path, chunk.id, chunk.data);
        !is_recognised && !self.has(&chunk.id)
    }
}

impl Listing {
    /// Reads the listed files that `cache` cannot vouch for, and returns the new stat cache. Files
    /// whose content looks like a secret are left out, and are added to the skipped paths.
    pub fn scan(
        &mut self,
        root: &TreeRoot,
        cache: &StatCache,
        sink: Option<&ContentSink<'_>>,
        on_progress: OnProgress<'_>,
    ) -> Result<StatCache> {
        let mut items = items_known_without_reading(&self.paths, cache, sink);
        let unread: Vec<&ListedPath> = std::iter::zip(&self.paths, &items)
            .filter(|(_, item)| item.is_none())
            .map(|(listed, _)| listed)
            .collect();
        let reader = ContentReader {
            root,
            sink,
            on_progress,
        };
        let batches = reader.read_all(&unread)?;

        // Fill each gap in `items` with its reading. A gap that remains is a path that is left out.
        let mut readings = batches.iter().flatten();
        let mut stamps = Vec::with_capacity(items.len());
        for (listed, item) in self.paths.iter().zip(&mut items) {
            if item.is_some() {
                stamps.push(listed.stamp);
                continue;
            }
            match readings.next().expect("every unread file has a reading") {
                FileReading::Read {
                    kind,
                    chunk_list,
                    stamp,
                } => {
                    *item = Some(ManifestItem::new(*kind, chunk_list));
                    stamps.push(*stamp);
                }
                FileReading::Unreadable => {
                    *item = Some(ManifestItem::without_content(FileKind::Unreadable));
                    stamps.push(FileStamp::default());
                }
                FileReading::Secret => self.skipped.push((SkipReason::Secret, listed.path.clone())),
                FileReading::Gone => {}
            }
        }

        let reading_cost: u64 = unread
            .iter()
            .map(|listed| listed.stamp.size + FILE_OPEN_COST)
            .sum();
        Ok(StatCache {
            manifest: build_manifest(&self.paths, &items, &cache.manifest),
            stamps,
            unsaved_cost: cache.unsaved_cost + reading_cost,
            watch: None,
        })
    }
}

impl ContentReader<'_> {
    /// Reads the files on several threads. The readings come in batches, in the files' order.
    fn read_all(&self, files: &[&ListedPath]) -> Result<Vec<Vec<FileReading>>> {
        let batches = parallel::batches(files, TARGET_FRAME_BYTES, |listed| {
            listed.stamp.size + BATCH_WEIGHT_PER_FILE
        });
        parallel::map(&batches, |batch| self.read_batch(batch))
    }

    fn read_batch(&self, files: &[&ListedPath]) -> Result<Vec<FileReading>> {
        let store_frame = |frame| match self.sink {
            Some(sink) => sink.store.append(frame),
            None => Ok(()),
        };
        let mut packer = FramePacker::new(&store_frame);
        let mut cursor = self.root.cursor();

        let mut readings = Vec::with_capacity(files.len());
        for listed in files {
            let reading = file::read(&mut cursor, &listed.path, listed.stamp.size, |chunk| {
                self.take_chunk(listed, &chunk, &mut packer)
            })?;
            readings.push(reading);
        }
        packer.flush()?;
        Ok(readings)
    }

    /// Checks a chunk for secrets, stores it if the sink needs it, and reports the progress.
    fn take_chunk(
        &self,
        listed: &ListedPath,
        chunk: &ReadChunk<'_>,
        packer: &mut FramePacker<'_>,
    ) -> Result<(), FileError> {
        if chunk.is_whole_file
            && listed.needs_secret_check
            && secret::has_secret_content(chunk.data)
        {
            return Err(FileError::Secret);
        }
        if self
            .sink
            .is_some_and(|sink| sink.needs(&listed.path, chunk))
        {
            packer.add(chunk.id, chunk.data).map_err(FileError::Fatal)?;
        }
        (self.on_progress)(chunk.data.len() as u64).map_err(FileError::Fatal)
    }
}

/// The item of each path, or `None` for a file that must be read: either it may have changed, or
/// the sink lacks some of its chunks.
fn items_known_without_reading<'a>(
    paths: &[ListedPath],
    cache: &'a StatCache,
    sink: Option<&ContentSink<'_>>,
) -> Vec<Option<ManifestItem<'a>>> {
    let items = paths
        .iter()
        .zip(cache.vouch(paths))
        .map(|(listed, cached)| {
            if listed.kind.has_content() {
                cached.filter(|item| sink.is_none_or(|sink| sink.has_cached_item(item)))
            } else {
                Some(ManifestItem::without_content(listed.kind))
            }
        });
    items.collect()
}

/// The manifest of the paths that have an item.
fn build_manifest(
    paths: &[ListedPath],
    items: &[Option<ManifestItem<'_>>],
    previous: &Manifest,
) -> Manifest {
    let rows = std::iter::zip(paths, items)
        .filter_map(|(listed, item)| Some((&listed.path[..], (*item)?)));
    if rows.clone().eq(previous.items()) {
        // The previous manifest may have worked out its chunk list already.
        previous.clone()
    } else {
        previous.successor(rows)
    }
}
