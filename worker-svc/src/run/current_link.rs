//! Repeats a call, on one link after another, until the Gateway answers it.

use std::{sync::Arc, time::Duration};

use outrigger_protocol::reconnect::{Backoff, retry_hint};
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::DropGuard;
use tonic::{Code, Status};

use super::link::AdmittedLink;

/// The waits between tries of a call that met a transient fault.
const FIRST_RETRY_WAIT: Duration = Duration::from_millis(20);
const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(2);

/// The link that is now in use, if there is one. Clones share it.
#[derive(Clone, Default)]
pub struct CurrentLink(watch::Sender<Option<Arc<AdmittedLink>>>);

impl CurrentLink {
    /// Sends all calls over this link, until the guard is dropped.
    pub fn set(&self, link: Arc<AdmittedLink>) -> LinkInUse {
        let in_use = LinkInUse {
            current: self.clone(),
            _ends_link: link.ended.clone().drop_guard(),
        };
        self.0.send_replace(Some(link));
        in_use
    }

    /// Makes a call, on whichever link is in use, until the Gateway answers it or refuses it for
    /// good. While there is no link, it waits.
    pub async fn call_with_retry<T, F>(
        &self,
        mut call: impl FnMut(Arc<AdmittedLink>) -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let mut backoff = Backoff::new(FIRST_RETRY_WAIT, LONGEST_RETRY_WAIT);
        loop {
            let link = self.wait_for_link().await;
            let link_ended = link.ended.clone();
            let Some(outcome) = link_ended.run_until_cancelled(call(link)).await else {
                continue;
            };

            let wait = match outcome {
                Err(status) if is_transient(&status) => {
                    retry_hint(&status).unwrap_or_else(|| backoff.next_wait())
                }
                outcome => return outcome,
            };
            // A new link is tried at once.
            link_ended.run_until_cancelled(sleep(wait)).await;
        }
    }

    async fn wait_for_link(&self) -> Arc<AdmittedLink> {
        let mut changes = self.0.subscribe();
        loop {
            if let Some(link) = changes.borrow_and_update().clone() {
                return link;
            }
            changes.changed().await.ok();
        }
    }
}

/// Dropping this ends the link, and every call on it.
pub struct LinkInUse {
    current: CurrentLink,
    _ends_link: DropGuard,
}

impl Drop for LinkInUse {
    fn drop(&mut self) {
        if let Some(link) = self.current.0.send_replace(None) {
            link.channel.close();
        }
    }
}

/// A refused credential counts as transient, because the next handover brings a new one.
fn is_transient(status: &Status) -> bool {
    matches!(
        status.code(),
        Code::Unavailable | Code::Unauthenticated | Code::ResourceExhausted
    )
}
