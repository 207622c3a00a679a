//! The session's side of a new box's preparation: it shows set-up to watchers, and records what
//! set-up changed.

use gateway_domain::{entry::NoticeLevel, environment::SetUpEffect};
use gateway_environment::{Environment, PreparationEvent};
use gateway_events::Phase;
use gateway_session::Session;

use crate::{Error, follow::commit, session_anchor::SessionAnchor, transfer::Transfers};

/// How much of the set-up command is shown above its output.
const MAX_COMMAND_CHARS: usize = 200;

/// Follows one preparation.
pub(super) struct PreparationFollower<'a> {
    pub session: &'a Session,
    pub anchor: &'a SessionAnchor,
    pub transfers: &'a Transfers,
    pub destination: &'a Environment,
}

impl PreparationFollower<'_> {
    /// Asks the box's reconciler for set-up, its snapshot, the seal and the hygiene check, and waits
    /// for them.
    pub async fn run(&self) -> Result<(), Error> {
        let anchor = self.anchor.get().await?;
        let mut preparation = self.destination.prepare(anchor.working_directory());

        // An answer fails only if the reconciler has stopped, and the next event says so.
        loop {
            match preparation.next_event().await {
                PreparationEvent::SetUpBegan(command) => {
                    let command = gateway_text::one_line(&command, MAX_COMMAND_CHARS);
                    self.show(format!("$ {command}\n"));
                }
                PreparationEvent::SetUpOutput(text) => self.show(text),
                PreparationEvent::SetUpSucceeded(answer) => {
                    let effect = self.transfers.collect_set_up(self.destination).await?;
                    answer.send(effect).ok();
                }
                PreparationEvent::SnapshotBegan(answer) => {
                    self.show("[keeping the result for later boxes]\n".into());
                    answer.send(self.record_for_snapshot().await?).ok();
                }
                PreparationEvent::SnapshotSkipped(why) => self.tell_of_no_snapshot(&why).await,
                PreparationEvent::Finished(result) => return Ok(result?),
            }
        }
    }

    fn show(&self, text: String) {
        self.session.feed.phase(Phase::Setup, text);
    }

    async fn record_for_snapshot(&self) -> Result<Vec<u8>, Error> {
        let effect = self.destination.record().preparation.set_up_effect();
        let effect = effect.unwrap_or(SetUpEffect::FilesUnchanged);
        Ok(self.anchor.get().await?.export_set_up(effect).await?)
    }

    async fn tell_of_no_snapshot(&self, why: &str) {
        let text =
            format!("Set-up will run again on the next box, since its result was not kept: {why}");
        commit(self.session, "snapshot.skipped", |draft| {
            draft.notice(NoticeLevel::Warning, text.as_str());
        })
        .await;
    }
}
