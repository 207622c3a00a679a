//! Tests the files of a walk on several threads, and gives back those that pass in the walk's order.
//!
//! Most files of a search have no match. So `grep` has them ruled out here, and writes its result
//! from the few that remain, on one thread.

use std::{
    collections::VecDeque,
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    thread::{self, Scope},
};

use parking_lot::Mutex;

use crate::files::KeptEntry;

/// More threads than this only wait for the walk, which has one.
const MAX_THREADS: usize = 8;
/// Enough files for the cost of handing them over not to count.
const BATCH_FILES: usize = 64;
/// A batch keeps its files' folders open, so this bounds the descriptors in use.
const BATCH_FOLDERS: usize = 8;
/// One batch is being tested and the others wait, so that a long file stalls no other thread.
const BATCHES_PER_THREAD: usize = 3;

/// Files to test, and where those that pass go.
struct Batch {
    files: Vec<KeptEntry>,
    passed: SyncSender<Vec<KeptEntry>>,
}

/// The walk's end of the threads. Once it is dropped, they begin no further file.
pub struct FileSieve {
    /// `None` if no thread could be started. Every file passes then.
    batches: Option<SyncSender<Batch>>,
    is_dropped: Arc<AtomicBool>,
    /// The outcome of each batch that has been sent, oldest first.
    outcomes: VecDeque<Receiver<Vec<KeptEntry>>>,
    max_outcomes: usize,
    /// The batch that is being filled, and the number of folders that it keeps open.
    files: Vec<KeptEntry>,
    folders: usize,
}

impl FileSieve {
    /// Starts the threads, each with a test that `make_test` gives.
    pub fn start<'scope, T>(scope: &'scope Scope<'scope, '_>, make_test: impl Fn() -> T) -> Self
    where
        T: FnMut(&KeptEntry) -> bool + Send + 'scope,
    {
        let cpus = thread::available_parallelism().map_or(1, usize::from);
        let threads = cpus.min(MAX_THREADS);
        let max_outcomes = threads * BATCHES_PER_THREAD;
        let (batches, queue) = sync_channel(max_outcomes + 1);
        let queue = Arc::new(Mutex::new(queue));
        let is_dropped = Arc::new(AtomicBool::new(false));

        let mut has_thread = false;
        for _ in 0..threads {
            let queue = queue.clone();
            let is_dropped = is_dropped.clone();
            let test = make_test();
            // A box that is at its limit of processes can start no thread.
            let started =
                thread::Builder::new().spawn_scoped(scope, move || sift(&queue, &is_dropped, test));
            has_thread |= started.is_ok();
        }
        Self {
            batches: has_thread.then_some(batches),
            is_dropped,
            outcomes: VecDeque::new(),
            max_outcomes,
            files: Vec::new(),
            folders: 0,
        }
    }

    /// Takes the walk's next file. Gives earlier files that have passed, which are usually none.
    pub fn push(&mut self, file: KeptEntry) -> Vec<KeptEntry> {
        if self.batches.is_none() {
            return vec![file];
        }
        if self.files.last().is_none_or(|last| !last.is_beside(&file)) {
            self.folders += 1;
        }
        self.files.push(file);
        if self.files.len() >= BATCH_FILES || self.folders >= BATCH_FOLDERS {
            self.send_batch();
        }

        if self.outcomes.len() < self.max_outcomes {
            return Vec::new();
        }
        let oldest = self.outcomes.pop_front();
        oldest
            .and_then(|outcome| outcome.recv().ok())
            .unwrap_or_default()
    }

    /// Gives the remaining files that pass, once the walk has ended.
    pub fn finish(&mut self) -> impl Iterator<Item = KeptEntry> {
        self.send_batch();
        let outcomes = self.outcomes.drain(..);
        outcomes.flat_map(|outcome| outcome.recv().unwrap_or_default())
    }

    fn send_batch(&mut self) {
        let Some(batches) = &self.batches else {
            return;
        };
        let (passed, outcome) = sync_channel(1);
        let files = mem::take(&mut self.files);
        self.folders = 0;
        batches.send(Batch { files, passed }).ok();
        self.outcomes.push_back(outcome);
    }
}

impl Drop for FileSieve {
    fn drop(&mut self) {
        self.is_dropped.store(true, Relaxed);
    }
}

fn sift(
    queue: &Mutex<Receiver<Batch>>,
    is_dropped: &AtomicBool,
    mut test: impl FnMut(&KeptEntry) -> bool,
) {
    loop {
        let Ok(mut batch) = queue.lock().recv() else {
            return;
        };
        batch
            .files
            .retain(|file| !is_dropped.load(Relaxed) && test(file));
        batch.passed.send(batch.files).ok();
    }
}
