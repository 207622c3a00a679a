//! Group commit: the task behind the one writing connection.

use std::{any::Any, sync::Arc, time::Instant};

use futures_util::{FutureExt, future::BoxFuture};
use sea_orm::{DatabaseConnection, DatabaseTransaction, DbErr, TransactionTrait};
use tokio::sync::{mpsc, oneshot};

use crate::{failpoint, metrics};

/// Writes that share one transaction, and also the queue's length; further writers wait for a place.
const GROUP: usize = 128;

type Output = Box<dyn Any + Send>;
type Write = Box<dyn for<'a> FnOnce(&'a DatabaseTransaction) -> BoxFuture<'a, Result<Output, DbErr>> + Send>;
type Answer = oneshot::Sender<Result<Output, Arc<DbErr>>>;

/// The task ends when the last clone is dropped.
#[derive(Clone)]
pub struct Writer(mpsc::Sender<(Write, Answer)>);

impl Writer {
    pub fn start(connection: DatabaseConnection) -> Self {
        let (sender, mut queue) = mpsc::channel(GROUP);
        tokio::spawn(async move {
            let mut group = Vec::new();
            // Beginning takes no lock, so it is done ahead, and no write waits for it.
            while let (begun, 1..) = (connection.begin().await, queue.recv_many(&mut group, GROUP).await) {
                let (writes, answers): (Vec<Write>, Vec<Answer>) = group.drain(..).unzip();
                let count = writes.len();
                let results = commit(&connection, begun.ok(), writes).await.map_err(Arc::new);
                let results = results.unwrap_or_else(|error| (0..count).map(|_| Err(error.clone())).collect());
                for (answer, result) in answers.into_iter().zip(results) {
                    answer.send(result).ok();
                }
            }
        });
        Self(sender)
    }

    pub async fn run<T, F>(&self, name: &'static str, write: F) -> Result<T, Arc<DbErr>>
    where
        T: Send + 'static,
        F: for<'a> FnOnce(&'a DatabaseTransaction) -> BoxFuture<'a, Result<T, DbErr>> + Send + 'static,
    {
        let stopped = || Arc::new(DbErr::Custom(format!("the Gateway stopped before `{name}` was stored")));
        let write: Write = Box::new(|transaction| write(transaction).map(|out| Ok(Box::new(out?) as Output)).boxed());
        let (answer, answered) = oneshot::channel();
        failpoint!("{name}.before");
        let asked = Instant::now();
        self.0.send((write, answer)).await.map_err(|_| stopped())?;
        let output = answered.await.map_err(|_| stopped())??;
        metrics::COMMIT.since(asked);
        failpoint!("{name}.after");
        Ok(*output.downcast().expect("a write answers with its own type"))
    }
}

async fn commit(
    connection: &DatabaseConnection,
    begun: Option<DatabaseTransaction>,
    writes: Vec<Write>,
) -> Result<Vec<Result<Output, Arc<DbErr>>>, DbErr> {
    let transaction = match begun {
        Some(transaction) => transaction,
        None => connection.begin().await?,
    };
    let alone = writes.len() == 1;
    let mut results = Vec::with_capacity(writes.len());
    for write in writes {
        if alone {
            results.push(Ok(write(&transaction).await?));
            continue;
        }
        // A savepoint keeps one write's failure from undoing its neighbours.
        let savepoint = transaction.begin().await?;
        let result = write(&savepoint).await;
        if result.is_ok() {
            savepoint.commit().await?
        } else {
            savepoint.rollback().await?
        }
        results.push(result.map_err(Arc::new));
    }
    transaction.commit().await?;
    Ok(results)
}
