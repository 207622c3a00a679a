//! What a user can do, and how each is passed on to `ops`.
//!
//! A template writes an action into a `data-action` attribute. The script sends it back as it is, with the fields of
//! the enclosing form laid over it.

use base64::{Engine, prelude::BASE64_STANDARD};
use maud::Render;
use outrigger_protocol::control::{
    self, CreateEnvironmentRequest, CreateSessionRequest, DecideRequest, DeleteSessionRequest,
    DestroyEnvironmentRequest, EnvironmentRef, KeepAliveRequest, MoveRequest, ResolveRequest,
    RestoreCheckpointRequest, SendRequest, SessionRef,
};
use serde::{Deserialize, Serialize};

use super::{
    Shared,
    login::Login,
    patch::Patch,
    render::{dialogs, publish_dialog, sentence},
    review::{ApplyForm, PublishForm, typed_folder},
    route::Route,
    views::Fragment,
};
use gateway_ops::{Error, Ops};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum Action {
    Create {
        dir: String,
        name: String,
        placement: String,
        #[serde(flatten)]
        message: Message,
    },
    Session {
        session: String,
        #[serde(flatten)]
        verb: Verb,
    },
    CreateEnvironment {
        profile: String,
    },
    AskDestroy {
        environment: String,
    },
    Destroy {
        environment: String,
        force: bool,
    },
    Load {
        fragment: Fragment,
    },
    SignOut {
        everywhere: bool,
    },
}

/// What can be done to a session. An `Ask` only shows the dialog that leads to the rest.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum Verb {
    Send(Message),
    Cancel,
    Decide { approval_id: String, approve: bool },
    Move { to: String, force: bool },
    AskForcedMove { to: String },
    KeepAlive { hours: u32 },
    AskDelete,
    Delete { discard: bool, force: bool },
    Checkpoint,
    AskRestore { checkpoint: u64 },
    Restore { checkpoint: u64 },
    Resolve { take: String },
    Apply(ApplyForm),
    AskPublish,
    Publish(PublishForm),
    StopPublish,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Message {
    pub text: String,
    /// The idempotency key, which lets a tab repeat a message whose answer was lost.
    pub key: String,
    pub model: String,
    /// Each is a media type and base64.
    pub images: Vec<(String, String)>,
}

impl Verb {
    pub fn on(self, session: &control::Session) -> Action {
        Action::Session {
            session: session.id.clone(),
            verb: self,
        }
    }
}

impl Render for Action {
    fn render_to(&self, buffer: &mut String) {
        serde_json::to_string(self)
            .expect("an action has only string keys")
            .render_to(buffer);
    }
}

impl Action {
    /// Gives what to show of the outcome, beyond what the page's own view will pick up.
    pub async fn run(self, shared: &Shared, login: Login) -> Result<Option<Patch>, Error> {
        let ops = &shared.ops;
        Ok(Some(match self {
            Self::Create {
                dir,
                name,
                placement,
                message,
            } => {
                let request = CreateSessionRequest {
                    dir: typed_folder(&dir),
                    name: name.trim().into(),
                    placement,
                    images: images(message.images)?,
                    prompt: message.text,
                    model: message.model,
                    idempotency_key: message.key,
                    wait_for_copy: false,
                };
                Patch::go(&Route::chat(
                    &ops.create_session(request)
                        .await?
                        .session
                        .unwrap_or_default()
                        .name,
                ))
            }
            Self::Session { session, verb } => return verb.run(ops, session).await,
            Self::CreateEnvironment { profile } => {
                let created = ops
                    .create_environment(CreateEnvironmentRequest { profile })
                    .await?;
                Patch::toast(format!("A {} box is ready.", created.profile))
            }
            Self::AskDestroy { environment } => {
                dialogs::destroy(&ops.get_environment(EnvironmentRef { environment }).await?)
            }
            Self::Destroy { environment, force } => {
                let ended = ops
                    .destroy_environment(DestroyEnvironmentRequest { environment, force })
                    .await?;
                Patch::toast(match ended.state.as_str() {
                    "orphaned" => {
                        format!(
                            "The box may still exist; teardown will be retried. {}",
                            sentence(&ended.error)
                        )
                    }
                    _ => "The box is destroyed.".into(),
                })
            }
            Self::Load { fragment } => Patch::Here {
                html: fragment.load(ops).await?,
            },
            Self::SignOut { everywhere } => {
                shared.logins.revoke((!everywhere).then_some(login)).await?;
                return Ok(None);
            }
        }))
    }
}

impl Verb {
    async fn run(self, ops: &Ops, session: String) -> Result<Option<Patch>, Error> {
        let reference = SessionRef {
            session: session.clone(),
        };
        let view = ops.get_session(reference.clone()).await?;
        let quiet = None;
        Ok(match self {
            Self::Send(Message {
                text,
                key,
                model,
                images: encoded,
            }) => {
                ops.send(SendRequest {
                    session,
                    text,
                    idempotency_key: key,
                    model,
                    images: images(encoded)?,
                })
                .await?;
                quiet
            }
            Self::Cancel => ops.cancel(reference).await.map(|_| quiet)?,
            Self::Decide {
                approval_id,
                approve,
            } => ops
                .decide(DecideRequest {
                    session,
                    approval_id,
                    approve,
                })
                .await
                .map(|_| quiet)?,
            Self::Move { to, force } => ops
                .move_session(MoveRequest { session, to, force })
                .await
                .map(|_| quiet)?,
            Self::AskForcedMove { to } => Some(dialogs::forced_move(&view, to)),
            Self::KeepAlive { hours } => {
                let duration_ms = u64::from(hours) * 3_600_000;
                ops.keep_alive(KeepAliveRequest {
                    session,
                    duration_ms,
                })
                .await
                .map(|_| quiet)?
            }
            Self::AskDelete => Some(dialogs::delete(&view)),
            Self::Delete { discard, force } => Some(
                match ops
                    .delete_session(DeleteSessionRequest {
                        session,
                        discard,
                        force,
                    })
                    .await
                {
                    Ok(answer) if answer.deleted => Patch::toast(format!("Deleted {}.", view.name)),
                    Ok(answer) => dialogs::discard(&view, &answer.unkept_work),
                    Err(error) if !force => dialogs::forced_delete(&view, &error),
                    Err(error) => return Err(error),
                },
            ),
            Self::Checkpoint => {
                let checkpoint = ops.create_checkpoint(reference).await?.id;
                Some(Patch::toast(format!(
                    "Checkpoint {checkpoint} holds the workspace as it is now."
                )))
            }
            Self::AskRestore { checkpoint } => Some(dialogs::restore(&view, checkpoint)),
            Self::Restore { checkpoint } => {
                ops.restore_checkpoint(RestoreCheckpointRequest {
                    session,
                    checkpoint,
                })
                .await?;
                Some(Patch::toast(format!(
                    "The workspace is back at checkpoint {checkpoint}."
                )))
            }
            Self::Resolve { take } => Some(dialogs::resolved(
                &ops.resolve(ResolveRequest { session, take }).await?.kept,
            )),
            Self::Apply(form) => Some(form.run(ops, &view).await?),
            Self::AskPublish => Some(publish_dialog::waiting(&view)),
            Self::Publish(form) => form.run(ops, &view).await?,
            Self::StopPublish => ops.stop_publish(reference).await.map(|_| quiet)?,
        })
    }
}

fn images(encoded: Vec<(String, String)>) -> Result<Vec<control::Image>, Error> {
    let decode = |(media_type, data)| {
        Some(control::Image {
            media_type,
            data: BASE64_STANDARD.decode(data).ok()?.into(),
        })
    };
    let images = encoded.into_iter().map(decode).collect::<Option<_>>();
    images.ok_or_else(|| Error::Invalid("an image arrived damaged; attach it again".into()))
}
