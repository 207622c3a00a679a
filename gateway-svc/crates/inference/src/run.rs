//! One admitted call, from its first attempt to its stored result.

use gateway_domain::entry::EntryId;
use std::{sync::Arc, time::Duration};

use outrigger_protocol::{control::Reply, reconnect::Backoff};
use tokio::{sync::OwnedSemaphorePermit, time::sleep};
use tracing::{Instrument, Span, field::Empty};

use super::{
    Inference, Provider, budget,
    call::{Outlet, stopped},
    compaction::{self, Conversation},
    lane::{self, Encoded, Lane},
};
use gateway_domain::{
    Refused,
    audit::{Audit, Kind},
    entry::{Api, Assistant, Level, Stop},
    session::{CallResult, Draft, Retry, Scope},
};
use gateway_model_api::{Attempt, BYTES_PER_TOKEN, Cause, Context, Model, Request};
use gateway_session::Session;
use gateway_support::task;

pub const REPLY: &str = "reply";
const COMPACTION: &str = "compaction";

/// The first wait between attempts. It doubles with each attempt and each retried turn, which rides out an outage of
/// about seven minutes.
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_mins(1);
/// A provider that asks for a longer wait than this has run out, and the user should know.
const LONGEST_HINT: Duration = Duration::from_hours(1);
/// A window that the provider says is too small is not guessed to be smaller than this at first, nor than that at last.
const OVERFLOW_BUDGETS: (usize, usize) = (32 << 10, 2 << 10);

pub struct Run {
    pub inference: Arc<Inference>,
    pub session: Arc<Session>,
    pub lane: Arc<Lane>,
    pub scope: Scope,
    pub(super) provider: Arc<Provider>,
    pub model: Arc<Model>,
    pub(super) outlet: Outlet,
    pub slot: OwnedSemaphorePermit,
}

/// Why a call gets no reply.
enum Halt {
    /// It is no longer wanted, or the Gateway is stopping.
    Unwanted,
    Failed(String, Retry),
}

impl From<gateway_session::Error> for Halt {
    fn from(error: gateway_session::Error) -> Self {
        match error {
            gateway_session::Error::Refused(_) | gateway_session::Error::NotFound(_) => {
                Self::Unwanted
            }
            _ => Self::Failed(gateway_text::chain(&error), Retry::AsNewTurn),
        }
    }
}

impl From<gateway_model_api::Error> for Halt {
    fn from(error: gateway_model_api::Error) -> Self {
        Self::Failed(
            error.to_string(),
            if error.passing {
                Retry::AsNewTurn
            } else {
                Retry::Never
            },
        )
    }
}

/// A whole reply, not yet stored.
struct Answer {
    reply: Assistant,
    audit: Audit,
    attempt: Attempt,
}

/// The last attempt's failure, which is audited already.
struct Failure {
    error: gateway_model_api::Error,
    had_output: bool,
}

impl Run {
    pub async fn drive(self) {
        // Without a result, the turn would wait for this call for ever.
        let conversed = task::catch_panic("a model call", self.converse()).await;
        let stored = match conversed
            .unwrap_or_else(|panic| Err(Halt::Failed(panic.to_string(), Retry::AsNewTurn)))
        {
            Err(Halt::Failed(error, retry)) => {
                self.store("call.fail", None, |draft| {
                    draft.fail_call(&self.scope, error.clone(), retry)
                })
                .await
            }
            other => other,
        };
        // A call that its own loop cancelled has a result too.
        let stored = stored.ok().or(self
            .session
            .state()
            .last_call
            .filter(|result| result.scope == self.scope));
        let result = match stored {
            Some(result) => self.session.infer_result(result).await.map_err(Into::into),
            None if self.inference.stopping.is_cancelled() => Err(stopped()),
            None => Err(gateway_session::Error::from(Refused::Fenced).into()),
        };
        drop(self.slot);
        self.outlet.finish(result);
    }

    async fn converse(&self) -> Result<CallResult, Halt> {
        // The first retry of a turn follows a restart or one broken stream, and need not wait. Later waits grow fast,
        // since they are the only ones when streams break, or when a provider's hints are short.
        if let retries @ 2.. = self.turn_retries() {
            self.wait(doubled(3 * (retries - 2)), "the turn failed")
                .await?;
        }
        let kept = self.lane.encoded.lock().take();
        let mut encoded = Encoded::update(kept, &self.session, &self.model).await?;
        if encoded.context.is_full() {
            encoded = self.compact(encoded, None).await?;
        }
        let mut asked = self.ask(&encoded.context.request(), REPLY, true).await?;
        if let Err(Failure { error, had_output }) = &asked
            && matches!(error.cause, Cause::Overflow | Cause::History)
        {
            encoded = self.compact(encoded, Some(error)).await?;
            if *had_output {
                return Err(Halt::Failed(error.to_string(), Retry::AsNewTurn));
            }
            asked = self.ask(&encoded.context.request(), REPLY, false).await?;
        }
        let cut = asked
            .as_ref()
            .is_ok_and(|answer| encoded.context.seems_cut(answer.reply.usage));
        let warn = cut && !std::mem::replace(&mut encoded.warned, true);
        *self.lane.encoded.lock() = Some(encoded);

        let Answer {
            reply,
            audit,
            attempt,
        } = asked.map_err(|failure| failure.error)?;
        let frozen = self.session.frozen().await?;
        let flaw = attempt.flaw(&reply, &frozen.prefix.tools);
        let reply = Arc::new(reply);
        self.release(attempt);
        let finish = |draft: &mut Draft| {
            if warn {
                let why = "The model server counted far fewer tokens than it was sent, so it may be cutting the prompt. \
                    Give it a larger window (for Ollama, OLLAMA_CONTEXT_LENGTH), and set `context_window` to match.";
                draft.notice(Level::Warning, why);
            }
            match &flaw {
                Some(flaw) => draft.finish_flawed_call(&self.scope, reply.clone(), flaw),
                None => draft.finish_call(&self.scope, reply.clone(), &frozen.prefix),
            }
        };
        self.store("call.finish", Some(audit), finish).await
    }

    /// Stores a summary, and gives the request that starts from it. `refusal` is the provider's, if it forced this.
    async fn compact(
        &self,
        full: Encoded,
        refusal: Option<&gateway_model_api::Error>,
    ) -> Result<Encoded, Halt> {
        let cause = refusal.map(|error| error.cause);
        let mut budget =
            usize::try_from(self.model.compact_above().saturating_mul(BYTES_PER_TOKEN) / 4 * 3)
                .unwrap_or(usize::MAX);
        budget = budget.min(gateway_model_api::MAX_REQUEST_BYTES / 4);
        if cause == Some(Cause::Overflow) {
            budget = budget.min((full.context.text_bytes() / 2).max(OVERFLOW_BUDGETS.0));
        }
        drop(full);
        let mut conversation = Conversation(Vec::new());
        let start = self.session.state().summary.previous();
        lane::read(&self.session, start, |entry| conversation.0.push(entry)).await?;

        let mut with_images = cause != Some(Cause::History);
        let Answer {
            reply,
            audit,
            attempt,
        } = loop {
            let mut context = Context::new(self.model.clone(), Arc::new(compaction::prefix()));
            context.push(EntryId::NONE, &conversation.question(budget, with_images));
            match self.ask(&context.request(), COMPACTION, false).await? {
                Ok(answer) => break answer,
                Err(Failure { error, .. }) => match error.cause {
                    Cause::Overflow if budget > OVERFLOW_BUDGETS.1 => {
                        (budget, with_images) = (budget / 2, false)
                    }
                    Cause::History if with_images => with_images = false,
                    _ => return Err(error.into()),
                },
            }
        };
        self.release(attempt);
        let summary = conversation.summary(
            if reply.stop == Stop::Refusal {
                ""
            } else {
                &reply.text
            },
            budget,
        );
        let compact = |draft: &mut Draft| {
            draft.compact(&self.scope, summary.clone())?;
            if let Some(error) = refusal {
                draft.notice(
                    Level::Warning,
                    format!("The conversation was summarised, because {error}."),
                );
            }
            Ok(())
        };
        self.store("call.compact", Some(audit), compact).await?;
        Ok(Encoded::update(None, &self.session, &self.model).await?)
    }

    /// Sends a request, again and again while it fails for a passing cause before any output.
    ///
    /// `recorded` says that the first attempt was stored when the call was admitted.
    async fn ask(
        &self,
        request: &Request,
        purpose: &'static str,
        recorded: bool,
    ) -> Result<Result<Answer, Failure>, Halt> {
        let mut backoff = Backoff::new(doubled(self.turn_retries()), LONGEST_WAIT);
        let mut left = self.provider.endpoint.retries;
        let mut recorded = recorded;
        loop {
            if !std::mem::take(&mut recorded) {
                self.store("call.attempt", None, |draft| {
                    draft.record_attempt(&self.scope, purpose)
                })
                .await?;
            }
            let Failure { error, had_output } = match self.attempt(request, purpose).await? {
                Ok(answer) => return Ok(Ok(answer)),
                Err(failure) => failure,
            };
            if let Some(hint) = error
                .retry_after
                .filter(|&hint| error.passing && hint > LONGEST_HINT)
            {
                return Err(Halt::Failed(
                    format!("{error}; it asks for a wait of {}", rounded(hint)),
                    Retry::Never,
                ));
            }
            // A stall has taken long enough already, and may have been paid for.
            let again = error.passing && !had_output && left > 0 && error.cause != Cause::Stalled;
            let as_new_turn =
                error.passing && self.turn_retries() < self.inference.config.agent.turn_retries;
            if let Some(wait) = error
                .retry_after
                .filter(|_| again || as_new_turn)
                .or(again.then(|| backoff.next_wait()))
            {
                self.wait(wait, &format!("the provider {}", error.summary()))
                    .await?;
            }
            if !again {
                return Ok(Err(Failure { error, had_output }));
            }
            left -= 1;
        }
    }

    /// Sends a request once. A failure or a cancel is audited here, and a reply together with what it becomes.
    async fn attempt(
        &self,
        request: &Request,
        purpose: &'static str,
    ) -> Result<Result<Answer, Failure>, Halt> {
        let feed = &self.session.feed;
        let mut on_delta = |text: &str, thinking: &str| {
            if purpose == REPLY {
                feed.delta(
                    &self.scope,
                    Reply {
                        text: text.into(),
                        thinking: thinking.into(),
                    },
                );
                self.outlet.write(text);
            }
        };
        let _phase = (purpose == COMPACTION).then(|| Phase::begin(&self.session, "compacting", ""));
        let span = self.span(purpose);
        let mut attempt = Attempt::default();
        let calling =
            self.provider
                .endpoint
                .call(&self.model, request, &mut attempt, &mut on_delta);
        let sent = std::time::Instant::now();
        let called = self.while_wanted(calling.instrument(span.clone())).await;
        gateway_support::metrics::MODEL_CALL.since(sent);

        let outcome = match &called {
            Ok(Ok(_)) => Audit::OK.into(),
            Ok(Err(error)) => error.summary(),
            Err(_) => "cancelled".into(),
        };
        let label = if purpose == REPLY {
            String::new()
        } else {
            format!(" ({purpose})")
        };
        let audit = Audit {
            bytes_out: request.size() as u64,
            bytes_in: attempt.bytes_in(),
            usage: attempt.usage(&self.model),
            ..Audit::new(
                Kind::Model,
                format!("{}{label}", self.model.reference),
                outcome,
            )
        };
        close_span(span, &audit, &called);
        let failure = match called {
            Ok(Ok(reply)) => {
                return Ok(Ok(Answer {
                    reply,
                    audit,
                    attempt,
                }));
            }
            Ok(Err(error)) => {
                tracing::warn!(session = self.session.identity.name, "{error}");
                Ok(Err(Failure {
                    error,
                    had_output: attempt.had_output(),
                }))
            }
            // The next start audits a call that it finds open.
            Err(halt) if self.inference.stopping.is_cancelled() => return Err(halt),
            Err(halt) => Err(halt),
        };
        drop(attempt);
        self.store("call.audit", Some(audit), |_| Ok(())).await?;
        failure
    }

    /// Commits a transition, with an audit row that is kept even if the transition is refused. A paid reply is not
    /// given up for a full disk: the write is repeated for as long as the call is wanted.
    async fn store<T>(
        &self,
        name: &'static str,
        audit: Option<Audit>,
        transition: impl Fn(&mut Draft) -> Result<T, Refused>,
    ) -> Result<T, Halt> {
        let mut backoff = gateway_session::store_backoff();
        loop {
            let change = self.session.change(name, |draft| {
                audit
                    .iter()
                    .for_each(|audit| self.account(draft, audit.clone()));
                Ok(transition(draft))
            });
            match change.await {
                Ok(done) => return done.map_err(|_| Halt::Unwanted),
                Err(error @ gateway_session::Error::Store(_)) => {
                    self.wait(backoff.next_wait(), &gateway_text::chain(&error))
                        .await?
                }
                Err(_) => break,
            }
        }
        // The session is deleted, but what it used is still on the Gateway's account.
        if let Some(audit) = audit {
            self.inference
                .store
                .audit(Audit {
                    session: Some(self.session.id()),
                    ..audit
                })
                .await
                .ok();
        }
        Err(Halt::Unwanted)
    }

    fn account(&self, draft: &mut Draft, audit: Audit) {
        let before = draft.state().usage;
        draft.audit(audit);
        let profile = draft
            .state()
            .placement
            .last_profile
            .as_ref()
            .and_then(|name| self.inference.config.profiles.get(name));
        for warning in profile
            .map(|profile| budget::warnings(&profile.budget, before, draft.state().usage))
            .unwrap_or_default()
        {
            tracing::warn!(session = self.session.identity.name, "{warning}");
            draft.notice(Level::Warning, warning);
        }
    }

    /// Frees a reply's connection for the next call, without holding up this one.
    fn release(&self, attempt: Attempt) {
        self.inference.tasks.spawn(
            self.inference
                .stopping
                .clone()
                .run_until_cancelled_owned(attempt.drain()),
        );
    }

    async fn wait(&self, wait: Duration, why: &str) -> Result<(), Halt> {
        let _phase = Phase::begin(
            &self.session,
            "retrying",
            &format!("in {}: {why}", rounded(wait)),
        );
        self.while_wanted(sleep(wait)).await
    }

    async fn while_wanted<T>(&self, work: impl Future<Output = T>) -> Result<T, Halt> {
        tokio::select! {
            biased;
            () = self.session.until(|state| (state.calling() != Some(self.scope)).then_some(())) => Err(Halt::Unwanted),
            () = self.session.deleted() => Err(Halt::Unwanted),
            () = self.inference.stopping.cancelled() => Err(Halt::Unwanted),
            done = work => Ok(done),
        }
    }

    fn turn_retries(&self) -> u32 {
        self.session
            .state()
            .turn
            .as_ref()
            .map_or(0, |turn| turn.retries)
    }

    /// By OpenTelemetry's conventions for generative AI. It holds no text of the prompt, the reply or an error.
    fn span(&self, purpose: &str) -> Span {
        tracing::info_span!(
            parent: &self.session.turn_span(),
            "chat",
            otel.name = format!("chat {}", self.model.id),
            otel.kind = "client",
            otel.status_code = Empty,
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = if self.model.api == Api::Anthropic { "anthropic" } else { "openai" },
            gen_ai.request.model = self.model.id,
            gen_ai.conversation.id = %self.session.id(),
            gen_ai.response.finish_reasons = Empty,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
            gen_ai.usage.cache_creation.input_tokens = Empty,
            server.address = self.provider.endpoint.host(),
            "error.type" = Empty,
            purpose,
        )
    }
}

fn close_span(
    span: Span,
    audit: &Audit,
    called: &Result<Result<Assistant, gateway_model_api::Error>, Halt>,
) {
    let counts = [
        ("gen_ai.usage.input_tokens", audit.usage.input_tokens),
        ("gen_ai.usage.output_tokens", audit.usage.output_tokens),
        (
            "gen_ai.usage.cache_read.input_tokens",
            audit.usage.cache_read_tokens,
        ),
        (
            "gen_ai.usage.cache_creation.input_tokens",
            audit.usage.cache_write_tokens,
        ),
    ];
    for (field, count) in counts {
        span.record(field, i64::try_from(count).unwrap_or(i64::MAX));
    }
    match called {
        Ok(Ok(reply)) => span.record("gen_ai.response.finish_reasons", reply.stop.word()),
        Ok(Err(error)) => span
            .record("error.type", error.cause.word())
            .record("otel.status_code", "ERROR"),
        Err(_) => span.record("error.type", "cancelled"),
    };
}

fn doubled(times: u32) -> Duration {
    FIRST_WAIT
        .saturating_mul(2u32.saturating_pow(times))
        .min(LONGEST_WAIT)
}

fn rounded(wait: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(
        wait.as_secs_f64().ceil().max(1.0) as u64
    ))
}

/// Tells watchers what is under way, until it is dropped.
struct Phase<'a>(&'a Session);

impl<'a> Phase<'a> {
    fn begin(session: &'a Session, phase: &str, detail: &str) -> Self {
        session.feed.phase(phase, detail);
        Self(session)
    }
}

impl Drop for Phase<'_> {
    fn drop(&mut self) {
        self.0.feed.end_phase();
    }
}
