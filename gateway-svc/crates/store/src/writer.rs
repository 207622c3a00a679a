//! Group commit: the task behind the one writing connection.

use std::{any::Any, sync::Arc, time::Instant};

use futures_util::{FutureExt, future::BoxFuture};
use sea_orm::{DatabaseConnection, DatabaseTransaction, DbErr, TransactionTrait};
use tokio::sync::{Mutex, mpsc, oneshot};

use gateway_support::{failpoint, metrics, task};

/// Writes that share one transaction, and also the queue's length; further writers wait for a place.
const GROUP: usize = 128;

type Output = Box<dyn Any + Send>;
type Write =
    Box<dyn for<'a> FnOnce(&'a DatabaseTransaction) -> BoxFuture<'a, Result<Output, DbErr>> + Send>;
type Answer = oneshot::Sender<Result<Output, Arc<DbErr>>>;

/// The task ends when the last clone is dropped.
#[derive(Clone)]
pub struct Writer(mpsc::Sender<(Write, Answer)>);

impl Writer {
    pub fn start(connection: DatabaseConnection) -> Self {
        let (sender, queue) = mpsc::channel(GROUP);
        tokio::spawn(async move {
            // The lock lends the queue to each restart in turn.
            let queue = Mutex::new(queue);
            task::supervise("the database's writer", || serve(&connection, &queue)).await;
        });
        Self(sender)
    }

    pub async fn run<T, F>(&self, name: &'static str, write: F) -> Result<T, Arc<DbErr>>
    where
        T: Send + 'static,
        F: for<'a> FnOnce(&'a DatabaseTransaction) -> BoxFuture<'a, Result<T, DbErr>>
            + Send
            + 'static,
    {
        let stopped = || {
            Arc::new(DbErr::Custom(format!(
                "the database's writer ended before it answered `{name}`"
            )))
        };
        let write: Write = Box::new(|transaction| {
            write(transaction)
                .map(|out| Ok(Box::new(out?) as Output))
                .boxed()
        });
        let (answer, answered) = oneshot::channel();
        failpoint!("{name}.before");
        let asked = Instant::now();
        self.0.send((write, answer)).await.map_err(|_| stopped())?;
        let output = answered.await.map_err(|_| stopped())??;
        metrics::COMMIT.since(asked);
        failpoint!("{name}.after");
        Ok(*output
            .downcast()
            .expect("a write answers with its own type"))
    }
}

async fn serve(connection: &DatabaseConnection, queue: &Mutex<mpsc::Receiver<(Write, Answer)>>) {
    let mut queue = queue.lock().await;
    let mut group = Vec::new();
    loop {
        // Beginning takes no lock, so it is done ahead, and no write waits for it.
        let begun = connection.begin().await;
        let count = queue.recv_many(&mut group, GROUP).await;
        if count == 0 {
            return;
        }
        let (writes, answers): (Vec<Write>, Vec<Answer>) = group.drain(..).unzip();
        let results = commit(connection, begun.ok(), writes)
            .await
            .map_err(Arc::new);
        let results =
            results.unwrap_or_else(|error| (0..count).map(|_| Err(error.clone())).collect());
        for (answer, result) in answers.into_iter().zip(results) {
            answer.send(result).ok();
        }
    }
}

/// A write that panics fails like any other, so it is undone and its neighbours are stored.
async fn attempt(write: Write, transaction: &DatabaseTransaction) -> Result<Output, DbErr> {
    let outcome = task::catch_panic("a write to the database", async move {
        write(transaction).await
    })
    .await;
    outcome.unwrap_or_else(|panic| Err(DbErr::Custom(panic.to_string())))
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
            results.push(Ok(attempt(write, &transaction).await?));
            continue;
        }
        // A savepoint keeps one write's failure from undoing its neighbours.
        let savepoint = transaction.begin().await?;
        let result = attempt(write, &savepoint).await;
        if result.is_ok() {
            savepoint.commit().await?
        } else {
            savepoint.rollback().await?
        }
        results.push(result.map_err(Arc::new));
    }
    failpoint!("store.commit.before");
    transaction.commit().await?;
    Ok(results)
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, future::join_all};
    use sea_orm::ConnectionTrait;

    use crate::{Error, Store, execute, sql};

    /// Stores the number, and then panics if it is odd.
    async fn insert(store: &Store, number: i64) -> Result<(), Error> {
        let written = store.write("test", move |transaction| {
            async move {
                execute(
                    transaction,
                    "INSERT INTO numbers VALUES (?)",
                    [number.into()],
                )
                .await?;
                assert!(number % 2 == 0, "an odd number");
                Ok(())
            }
            .boxed()
        });
        written.await
    }

    #[tokio::test]
    async fn a_write_that_panics_is_undone_and_fails_alone() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(&home.path().join("db")).await.unwrap();
        store
            .write("test", |transaction| {
                execute(transaction, "CREATE TABLE numbers (n)", []).boxed()
            })
            .await
            .unwrap();

        let alone = insert(&store, 1).await.unwrap_err();
        assert!(
            gateway_text::chain(&alone).contains("an odd number"),
            "{alone:?}"
        );
        let together = join_all([2, 3, 4].map(|number| insert(&store, number))).await;
        assert_eq!(
            together.iter().map(Result::is_ok).collect::<Vec<_>>(),
            [true, false, true]
        );

        let stored = store
            .readers
            .query_one_raw(sql("SELECT group_concat(n) FROM numbers", []))
            .await
            .unwrap();
        assert_eq!(
            stored.unwrap().try_get_by_index::<String>(0).unwrap(),
            "2,4"
        );
    }
}
