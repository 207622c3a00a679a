//! Many cases at once, each on a thread and a runtime of its own, so that one that blocks or panics stops no other.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
};

/// Plays the cases in this many lanes. Gives each case that was played, with its result or the message of its panic.
/// No case starts once one has failed, since a failure may take a whole deadline.
pub fn side_by_side<C: Sync, T: Send>(
    lanes: usize,
    cases: &[C],
    play: impl AsyncFn(&C) -> T + Sync,
) -> Vec<(&C, Result<T, String>)> {
    let next = AtomicUsize::new(0);
    let failed = AtomicBool::new(false);
    let play = |case| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("a runtime");
        catch_unwind(AssertUnwindSafe(|| runtime.block_on(play(case)))).map_err(|panic| {
            failed.store(true, Relaxed);
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref().copied());
            // A broken promise's message starts with the transcripts, which have been printed.
            text.and_then(|text| text.rsplit("broken promises:\n").next())
                .unwrap_or_default()
                .to_owned()
        })
    };
    let lane = || {
        let cases = std::iter::from_fn(|| {
            if failed.load(Relaxed) {
                return None;
            }
            cases.get(next.fetch_add(1, Relaxed))
        });
        cases.map(|case| (case, play(case))).collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        let lanes: Vec<_> = (0..lanes).map(|_| scope.spawn(lane)).collect();
        lanes
            .into_iter()
            .flat_map(|lane| lane.join().expect("a lane catches its panics"))
            .collect()
    })
}
