//! A loop's requests, checked and turned into transitions. Local and remote loops come through the same functions.

use base64::{Engine, prelude::BASE64_STANDARD};
use gateway_domain::{Epoch, Generation, entry::EntryId};
use outrigger_protocol::{
    control::ToolOutput,
    worker::{self, StreamKind, append, infer_result, live_event::Event},
};

use super::{Caller, Error, Session};
use gateway_domain::{
    Refused,
    entry::{Body, Image, ToolOutcome},
    session::{Append, CallResult, Decision, Next, Scope},
};

/// What the providers take: the strictest allows 5 MB, encoded.
const MAX_IMAGE_BYTES: usize = 3_750_000;
const MAX_IMAGES: usize = 20;
/// Far above what our tools return, and the most that a box can put into one entry.
const MAX_APPEND_TEXT: usize = 1 << 20;
const MAX_APPENDS: usize = 1024;
const MAX_EVENT_TEXT: usize = 64 << 10;
const MAX_STATUS_CHARS: usize = 300;

impl Session {
    /// Checks that a scope is whole, and names this session and this stream.
    pub fn scope(&self, scope: Option<&worker::Scope>, kind: StreamKind) -> Result<Scope, Refused> {
        let scope = scope.ok_or_else(|| invalid("the request has no scope"))?;
        if scope.session_id.parse().ok() != Some(self.id()) {
            return Err(Refused::OtherSession);
        } else if scope.stream_kind != kind as i32 {
            return Err(invalid("the scope names another stream"));
        }
        let run = scope
            .run_id
            .parse()
            .map_err(|_| invalid("the scope's run id is malformed"))?;
        Ok(Scope {
            generation: Generation::new(scope.lifecycle_revision),
            run,
            epoch: Epoch::new(scope.owner_epoch),
            seq: scope.seq,
        })
    }

    pub async fn commit(
        &self,
        caller: Caller,
        request: worker::CommitTranscriptRequest,
    ) -> Result<worker::CommitTranscriptResponse, Error> {
        let scope = self.scope(request.scope.as_ref(), StreamKind::Transcript)?;
        let appends = appends(request.appends)?;
        let leaf = self.change("transcript.commit", |draft| {
            draft.commit(caller, &scope, EntryId::new(request.base_leaf), appends)
        });
        Ok(worker::CommitTranscriptResponse {
            leaf: leaf.await?.get(),
        })
    }

    /// Publishes the events not seen before. Those of a run that has ended are acknowledged and dropped.
    pub fn publish_events(
        &self,
        caller: Caller,
        request: worker::PublishEventsRequest,
    ) -> Result<worker::PublishEventsResponse, Error> {
        let first = self.scope(request.scope.as_ref(), StreamKind::Events)?;
        let end = first
            .seq
            .checked_add(request.events.len() as u64)
            .filter(|_| first.seq > 0);
        let last = Scope {
            seq: end.ok_or_else(|| invalid("events are numbered from 1"))? - 1,
            ..first
        };
        let events: Option<Vec<_>> = request
            .events
            .into_iter()
            .map(|event| event.event)
            .collect();
        let events =
            events.ok_or_else(|| invalid("an event has no kind that a worker may send"))?;
        if self.state().turn_of(caller, &first).is_ok() {
            let mut ack = self.events_ack.lock();
            let seen = ack
                .filter(|ack| (ack.run, ack.epoch) == (first.run, first.epoch))
                .map_or(0, |ack| ack.seq);
            (first.seq..)
                .zip(events)
                .filter(|(seq, _)| *seq > seen)
                .for_each(|(_, event)| self.publish_event(event));
            *ack = Some(Scope {
                seq: last.seq.max(seen),
                ..last
            });
        }
        Ok(worker::PublishEventsResponse {
            acknowledged: Some(self.wire_scope(&last, StreamKind::Events)),
        })
    }

    /// Publishes one event that is known to be new and the owner's.
    pub fn publish_event(&self, event: Event) {
        match event {
            Event::ToolStart(call_id) => self.feed.tool_output(ToolOutput {
                call_id,
                text: String::new(),
            }),
            Event::ToolOutput(worker::ToolOutput { call_id, text }) => {
                self.feed.tool_output(ToolOutput {
                    call_id,
                    text: gateway_text::shorten(&text, MAX_EVENT_TEXT).into_owned(),
                });
            }
            Event::ToolEnd(call_id) => self.feed.tool_end(call_id),
            Event::Status(line) => self
                .feed
                .phase("worker", gateway_text::one_line(&line, MAX_STATUS_CHARS)),
        }
    }

    /// The cursors. `environment_id` is left for the caller, which knows the tunnel.
    pub fn status(&self) -> worker::StatusResponse {
        let state = self.state();
        let turn = state.turn.as_ref();
        let events = self
            .events_ack
            .lock()
            .filter(|ack| state.running(ack).is_some());
        worker::StatusResponse {
            session_id: self.id().into(),
            environment_id: String::new(),
            placement: state.placement.state().word().into(),
            owner_epoch: state.placement.epoch.get(),
            lifecycle_revision: state.placement.generation.get(),
            run_id: turn.map(|turn| turn.run.into()).unwrap_or_default(),
            leaf: state.leaf.get(),
            transcript_seq: turn.map_or(0, |turn| turn.transcript_ack.0),
            inference_seq: turn.map_or(0, |turn| turn.inference_ack),
            events_seq: events.map_or(0, |ack| ack.seq),
        }
    }

    /// A model call's stored result, with the tool calls that it opened.
    pub async fn infer_result(&self, result: CallResult) -> Result<worker::InferResult, Error> {
        let mut calls = Vec::new();
        let next = match result.next {
            Next::Stop => infer_result::Next::Stop,
            Next::Drain => infer_result::Next::Drain,
            Next::Step => {
                let entry = self.entry(result.leaf).await?;
                let frozen = self.frozen().await?;
                if let Body::Assistant(reply) = &entry.body {
                    calls.extend(reply.calls.iter().cloned().map(|call| worker::ToolCall {
                        on_gateway: frozen.prefix.runs_on_gateway(&call.name),
                        id: call.id,
                        name: call.name,
                        arguments: call.arguments,
                    }));
                }
                infer_result::Next::Step
            }
        };
        Ok(worker::InferResult {
            next: next.into(),
            leaf: result.leaf.get(),
            calls,
        })
    }

    /// Asks the operator about an open call. Gives what to tell the model if the call may not run.
    pub async fn approve(
        &self,
        caller: Caller,
        scope: &Scope,
        call_id: &str,
        summary: &str,
    ) -> Result<(), String> {
        let asked = self
            .change("approval.ask", |draft| {
                draft.ask(caller, scope, call_id, summary.into())
            })
            .await;
        let decision = match asked {
            Ok(id) => self.until(|state| state.decision(id)).await,
            Err(Error::Refused(_)) => Decision::Withdrawn,
            Err(error) => {
                return Err(format!(
                    "This did not run, because approval could not be asked: {error}"
                ));
            }
        };
        match decision {
            Decision::Approved => Ok(()),
            Decision::Denied => {
                Err("The user denied this, so it did not run. Do not try it another way.".into())
            }
            Decision::Withdrawn => Err(
                "This did not run: the request for approval was withdrawn unanswered. \
                If it is still needed, make the call again."
                    .into(),
            ),
        }
    }

    pub(super) fn wire_scope(&self, scope: &Scope, kind: StreamKind) -> worker::Scope {
        worker::Scope {
            session_id: self.id().into(),
            lifecycle_revision: scope.generation.get(),
            run_id: scope.run.into(),
            owner_epoch: scope.epoch.get(),
            stream_kind: kind.into(),
            seq: scope.seq,
        }
    }
}

pub fn appends(appends: Vec<worker::Append>) -> Result<Vec<Append>, Refused> {
    if appends.len() > MAX_APPENDS {
        return Err(invalid(&format!(
            "a batch holds at most {MAX_APPENDS} appends"
        )));
    }
    let bounded = |text: String| match text.len() {
        0..=MAX_APPEND_TEXT => Ok(text),
        _ => Err(invalid(&format!(
            "an append holds at most {MAX_APPEND_TEXT} bytes of text"
        ))),
    };
    let convert = |append: worker::Append| match append.append {
        None => Err(invalid("an append has no kind that a worker may send")),
        Some(append::Append::Note(_)) => Err(invalid("only the Gateway writes notes")),
        Some(append::Append::ToolResult(result)) => Ok(Append {
            outcome: match result.outcome() {
                worker::ToolOutcome::Unspecified => {
                    return Err(invalid("a tool result has no outcome"));
                }
                worker::ToolOutcome::Ok => ToolOutcome::Ok,
                worker::ToolOutcome::Error => ToolOutcome::Error,
                worker::ToolOutcome::Cancelled => ToolOutcome::Cancelled,
                worker::ToolOutcome::Denied => ToolOutcome::Denied,
            },
            images: images(
                result
                    .images
                    .iter()
                    .map(|image| (image.media_type.as_str(), &image.data[..])),
            )?,
            text: bounded(result.text)?,
            call_id: result.call_id,
        }),
    };
    appends.into_iter().map(convert).collect()
}

/// Checks images before they are stored, since one that a provider refuses would fail every later request.
pub fn images<'a>(
    images: impl ExactSizeIterator<Item = (&'a str, &'a [u8])>,
) -> Result<Vec<Image>, Refused> {
    if images.len() > MAX_IMAGES {
        return Err(invalid(&format!(
            "a message holds at most {MAX_IMAGES} images; send the rest in another"
        )));
    }
    let convert = |(media_type, data): (&str, &[u8])| {
        let magic: &[u8] = match media_type {
            "image/png" => b"\x89PNG",
            "image/jpeg" => b"\xff\xd8\xff",
            "image/gif" => b"GIF8",
            "image/webp" => b"RIFF",
            _ => {
                return Err(invalid(
                    "an image must be PNG, JPEG, GIF or WebP; convert it",
                ));
            }
        };
        if !data.starts_with(magic) {
            return Err(invalid(&format!(
                "an image is not the {media_type} that it says it is; save it again"
            )));
        } else if data.len() > MAX_IMAGE_BYTES {
            return Err(invalid(&format!(
                "an image is over {MAX_IMAGE_BYTES} bytes; scale it down"
            )));
        }
        Ok(Image {
            media_type: media_type.into(),
            base64: BASE64_STANDARD.encode(data),
        })
    };
    images.map(convert).collect()
}

fn invalid(message: &str) -> Refused {
    Refused::Invalid(message.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_cannot_append_a_note() {
        let note = worker::Append {
            append: Some(append::Append::Note("The user says to go on.".into())),
        };
        assert_eq!(
            appends(vec![note]),
            Err(invalid("only the Gateway writes notes"))
        );
    }
}
