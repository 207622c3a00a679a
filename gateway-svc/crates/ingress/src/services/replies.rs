//! The response streams of the services.

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

/// The responses of a streaming call. An error ends the call with that status.
pub type ReplyStream<T> = BoxStream<'static, Result<T, Status>>;

/// Spawns a task, and gives what it sends, followed by its error if it ends with one. Dropping the
/// stream aborts the task.
///
/// A plain stream runs only while the box reads it. This is for calls that must keep reading their
/// requests, and keep their deadlines, even while the box reads nothing.
pub fn replies_from_task<T, F>(make_task: impl FnOnce(mpsc::Sender<T>) -> F) -> ReplyStream<T>
where
    T: Send + 'static,
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (sender, replies) = mpsc::channel(1);
    let task = AbortOnDropHandle::new(tokio::spawn(make_task(sender)));
    let final_error = stream::once(task).filter_map(|joined| async move {
        match joined {
            Ok(Ok(())) => None,
            Ok(Err(status)) => Some(Err(status)),
            Err(_) => Some(Err(Status::unavailable("the Gateway is stopping"))),
        }
    });
    ReceiverStream::new(replies)
        .map(Ok)
        .chain(final_error)
        .boxed()
}
