//! How a duty follows its session's stored state, and how it changes that state.

use std::{convert::Infallible, time::Duration};

use gateway_domain::{
    Refused,
    session::{Draft, SessionState},
};
use gateway_session::Session;
use tokio::time::sleep;

/// The least time between two runs of an action for the same state, so that none can spin.
const REPEAT_PAUSE: Duration = Duration::from_millis(200);

/// Runs `act` whenever `key` gives a value, again and again for as long as that value stays.
///
/// When the value changes, `act` is dropped at whatever await it has reached. So an action must be
/// safe to cut short and to repeat, as it must be for a crash.
pub(crate) async fn follow<K, F>(
    session: &Session,
    key: impl Fn(&SessionState) -> Option<K>,
    act: impl Fn(K) -> F,
) -> Infallible
where
    K: Clone + PartialEq,
    F: Future<Output = ()>,
{
    loop {
        let current = session.until(&key).await;
        // An action's future is large, and most duties are in none.
        let acting = Box::pin(async {
            act(current.clone()).await;
            sleep(REPEAT_PAUSE).await;
        });
        tokio::select! {
            biased;
            () = wait_until(session, |state| key(state).as_ref() != Some(&current)) => {}
            () = acting => {}
        }
    }
}

/// Like [`follow`], for an action that is wanted for as long as a condition holds.
pub(crate) async fn follow_while<F: Future<Output = ()>>(
    session: &Session,
    is_wanted: impl Fn(&SessionState) -> bool,
    act: impl Fn() -> F,
) -> Infallible {
    follow(session, |state| is_wanted(state).then_some(()), |()| act()).await
}

/// Waits for a stored state of which `condition` is true.
pub(crate) async fn wait_until(session: &Session, condition: impl Fn(&SessionState) -> bool) {
    session.until(|state| condition(state).then_some(())).await;
}

/// Stores a change, waiting out a database that cannot be written. `name` gives the failpoints.
pub(crate) async fn commit<T>(
    session: &Session,
    name: &'static str,
    edit: impl Fn(&mut Draft) -> T,
) {
    commit_unless_stale(session, name, |draft| Ok(edit(draft))).await;
}

/// Like [`commit`], for a change that the state may refuse.
///
/// A refusal means that the state has moved on, and the duty will act on the new one. So it is not
/// reported.
pub(crate) async fn commit_unless_stale<T>(
    session: &Session,
    name: &'static str,
    edit: impl Fn(&mut Draft) -> Result<T, Refused>,
) {
    session.commit_with_retry(name, edit).await.ok();
}

/// Whether the session's finished turns have been checkpointed, or the attempt has failed.
pub(crate) fn is_checkpoint_settled(state: &SessionState) -> bool {
    !state.is_checkpoint_due() || state.workspace.checkpoint_error.is_some()
}
