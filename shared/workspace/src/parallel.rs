//! Spreading blocking work over the cores.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use crate::Result;

/// Beyond this, the file system's own locks set the pace.
const MAX_THREADS: usize = 8;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// Works on the jobs, starting them in order, and gives the results in that order. An error stops further jobs.
pub fn map<J: Sync, T: Send>(jobs: &[J], work: impl Fn(&J) -> Result<T> + Sync) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let run = || {
        let mut done = Vec::new();
        loop {
            let number = next.fetch_add(1, Ordering::Relaxed);
            let Some(job) = jobs.get(number) else {
                return Ok(done);
            };
            done.push((
                number,
                work(job).inspect_err(|_| next.store(jobs.len(), Ordering::Relaxed))?,
            ));
        }
    };
    let mut done = thread::scope(|scope| {
        let helpers: Vec<_> = (1..jobs.len().min(*THREADS).min(MAX_THREADS))
            .map(|_| scope.spawn(run))
            .collect();
        let mut done: Vec<_> = run()?;
        for helper in helpers {
            done.extend(join(helper)?);
        }
        Result::Ok(done)
    })?;
    done.sort_unstable_by_key(|(number, _)| *number);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}

/// Waits for a thread, passing on its panic.
pub fn join<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Cuts the items into runs that each weigh about `limit`.
pub fn batches<T>(mut items: &[T], limit: u64, weight: impl Fn(&T) -> u64) -> Vec<&[T]> {
    let mut batches = Vec::new();
    while !items.is_empty() {
        let mut total = 0;
        let full = items.iter().position(|item| {
            total += weight(item);
            total >= limit
        });
        let batch;
        (batch, items) = items.split_at(full.map_or(items.len(), |last| last + 1));
        batches.push(batch);
    }
    batches
}
