//! Spreading blocking work over the cores.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use crate::Result;

/// With more threads than this, the file system's own locks set the pace.
const MAX_THREADS: usize = 8;

static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// Calls `work` for each job, on this thread and a few others. Jobs start in order, and the results
/// come back in that order. After an error, no further job starts.
pub fn map<J: Sync, T: Send>(jobs: &[J], work: impl Fn(&J) -> Result<T> + Sync) -> Result<Vec<T>> {
    let next_job = AtomicUsize::new(0);
    let threads = jobs.len().min(*CORES).min(MAX_THREADS);

    let mut results = thread::scope(|scope| {
        let other_threads: Vec<_> = (1..threads)
            .map(|_| scope.spawn(|| take_jobs(jobs, &next_job, &work)))
            .collect();
        let mut results = take_jobs(jobs, &next_job, &work)?;
        for thread in other_threads {
            results.extend(join(thread)?);
        }
        Result::Ok(results)
    })?;

    results.sort_unstable_by_key(|result| result.job_number);
    Ok(results.into_iter().map(|result| result.value).collect())
}

/// Waits for a thread, and passes on its panic if it had one.
pub fn join<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Cuts the items into batches. A batch ends with the item that brings its weight up to `limit`.
pub(crate) fn batches<T>(items: &[T], limit: u64, weight: impl Fn(&T) -> u64) -> Vec<&[T]> {
    let mut batches = Vec::new();
    let mut start = 0;
    let mut batch_weight = 0;
    for (position, item) in items.iter().enumerate() {
        batch_weight += weight(item);
        if batch_weight >= limit {
            batches.push(&items[start..=position]);
            start = position + 1;
            batch_weight = 0;
        }
    }
    if start < items.len() {
        batches.push(&items[start..]);
    }
    batches
}

struct NumberedResult<T> {
    job_number: usize,
    value: T,
}

/// One thread's part of [`map`]: it takes the next job until none is left.
fn take_jobs<J, T>(
    jobs: &[J],
    next_job: &AtomicUsize,
    work: &impl Fn(&J) -> Result<T>,
) -> Result<Vec<NumberedResult<T>>> {
    let mut results = Vec::new();
    loop {
        let job_number = next_job.fetch_add(1, Ordering::Relaxed);
        let Some(job) = jobs.get(job_number) else {
            return Ok(results);
        };
        match work(job) {
            Ok(value) => results.push(NumberedResult { job_number, value }),
            Err(error) => {
                // Leave no job for the other threads to take.
                next_job.store(jobs.len(), Ordering::Relaxed);
                return Err(error);
            }
        }
    }
}
