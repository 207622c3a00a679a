//! Group commit: the task behind the one writing connection.

#[cfg(test)]
mod tests;

use std::{any::Any, sync::Arc, time::Instant};

use futures_util::{FutureExt, future::BoxFuture};
use gateway_support::{failpoint, metrics, task};
use sea_orm::{DatabaseConnection, DatabaseTransaction, DbErr, TransactionTrait};
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::reserve::Reserve;

/// The most writes that share one transaction. It is also the queue's length, beyond which writers
/// wait for a place.
const MAX_GROUP: usize = 128;

/// A write's return value. Its type is erased so that all writes fit in one queue.
type AnyOutput = Box<dyn Any + Send>;
type BoxedWrite = Box<
    dyn for<'a> FnOnce(&'a DatabaseTransaction) -> BoxFuture<'a, Result<AnyOutput, DbErr>> + Send,
>;
type WriteResult = Result<AnyOutput, Arc<DbErr>>;

struct QueuedWrite {
    write: BoxedWrite,
    reply: oneshot::Sender<WriteResult>,
}

/// A handle on the writing task, which ends when the last clone is dropped.
#[derive(Clone)]
pub struct GroupWriter {
    queue: mpsc::Sender<QueuedWrite>,
}

impl GroupWriter {
    /// Starts the task, which is restarted if it panics.
    pub fn start(connection: DatabaseConnection, reserve: Arc<Reserve>) -> Self {
        let (queue, receiver) = mpsc::channel(MAX_GROUP);
        tokio::spawn(async move {
            // The lock lends the receiver to each restart in turn.
            let receiver = Mutex::new(receiver);
            let serve = || serve(&connection, &receiver, &reserve);
            task::supervise("the database's writer", serve).await;
        });
        Self { queue }
    }

    /// Queues a write, and waits until its transaction is durable.
    pub async fn run<T, F>(&self, name: &'static str, write: F) -> Result<T, Arc<DbErr>>
    where
        T: Send + 'static,
        F: for<'a> FnOnce(&'a DatabaseTransaction) -> BoxFuture<'a, Result<T, DbErr>>
            + Send
            + 'static,
    {
        let write: BoxedWrite = Box::new(|transaction| {
            write(transaction)
                .map(|output| Ok(Box::new(output?) as AnyOutput))
                .boxed()
        });
        let (reply, replied) = oneshot::channel();

        failpoint!("{name}.before");
        let began = Instant::now();
        let queued = self.queue.send(QueuedWrite { write, reply }).await;
        queued.map_err(|_| writer_ended(name))?;
        let output = replied.await.map_err(|_| writer_ended(name))??;
        metrics::METRICS.commit.observe_since(began);
        failpoint!("{name}.after");

        let output = output
            .downcast()
            .expect("a write answers with its own type");
        Ok(*output)
    }
}

fn writer_ended(name: &str) -> Arc<DbErr> {
    let message = format!("the database's writer ended before it answered `{name}`");
    Arc::new(DbErr::Custom(message))
}

/// Commits whatever is waiting, again and again, until the queue closes.
async fn serve(
    connection: &DatabaseConnection,
    queue: &Mutex<mpsc::Receiver<QueuedWrite>>,
    reserve: &Reserve,
) {
    let mut queue = queue.lock().await;
    let mut group = Vec::new();
    loop {
        // Beginning a transaction takes no lock, so it is done ahead and no write waits for it.
        let begun = connection.begin().await;
        let count = queue.recv_many(&mut group, MAX_GROUP).await;
        if count == 0 {
            return;
        }

        reserve.adjust();
        let (writes, replies): (Vec<_>, Vec<_>) = group
            .drain(..)
            .map(|queued| (queued.write, queued.reply))
            .unzip();
        let results = match commit_group(connection, begun.ok(), writes).await {
            Ok(results) => results,
            Err(error) => {
                let error = Arc::new(error);
                (0..count).map(|_| Err(error.clone())).collect()
            }
        };

        for (reply, result) in replies.into_iter().zip(results) {
            reply.send(result).ok();
        }
    }
}

/// Runs the writes in one transaction, and gives the result of each. An error fails them all.
async fn commit_group(
    connection: &DatabaseConnection,
    begun: Option<DatabaseTransaction>,
    writes: Vec<BoxedWrite>,
) -> Result<Vec<WriteResult>, DbErr> {
    let transaction = match begun {
        Some(transaction) => transaction,
        None => connection.begin().await?,
    };

    let is_alone = writes.len() == 1;
    let mut results = Vec::with_capacity(writes.len());
    for write in writes {
        let result = if is_alone {
            Ok(run_write(write, &transaction).await?)
        } else {
            run_in_savepoint(write, &transaction).await?
        };
        results.push(result);
    }

    failpoint!("store.commit.before");
    transaction.commit().await?;
    Ok(results)
}

/// Runs a write so that its failure does not undo the others in its transaction.
async fn run_in_savepoint(
    write: BoxedWrite,
    transaction: &DatabaseTransaction,
) -> Result<WriteResult, DbErr> {
    let savepoint = transaction.begin().await?;
    let result = run_write(write, &savepoint).await;
    if result.is_ok() {
        savepoint.commit().await?;
    } else {
        savepoint.rollback().await?;
    }
    Ok(result.map_err(Arc::new))
}

/// Runs a write, and makes a panic in it fail that write like any other error.
async fn run_write(
    write: BoxedWrite,
    transaction: &DatabaseTransaction,
) -> Result<AnyOutput, DbErr> {
    let writing = async move { write(transaction).await };
    match task::catch_panic("a write to the database", writing).await {
        Ok(result) => result,
        Err(panic) => Err(DbErr::Custom(panic.to_string())),
    }
}
