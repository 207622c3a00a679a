use futures_util::{FutureExt, future::join_all};
use sea_orm::ConnectionTrait;

use crate::{Error, Store, query::raw_sql};

/// Stores the number, and then panics if it is odd.
async fn insert(store: &Store, number: i64) -> Result<(), Error> {
    let insert = raw_sql("INSERT INTO numbers VALUES (?)", [number.into()]);
    let written = store.write("test", move |transaction| {
        async move {
            transaction.execute_raw(insert).await?;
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
    let create = raw_sql("CREATE TABLE numbers (n)", []);
    let created = store.write("test", |transaction| {
        transaction.execute_raw(create).boxed()
    });
    created.await.unwrap();

    let alone = insert(&store, 1).await.unwrap_err();
    assert!(
        gateway_text::chain(&alone).contains("an odd number"),
        "{alone:?}"
    );

    let together = join_all([2, 3, 4].map(|number| insert(&store, number))).await;
    let succeeded: Vec<_> = together.iter().map(Result::is_ok).collect();
    assert_eq!(succeeded, [true, false, true]);

    let select = raw_sql("SELECT group_concat(n) AS numbers FROM numbers", []);
    let row = store.readers.query_one_raw(select).await.unwrap().unwrap();
    assert_eq!(row.try_get::<String>("", "numbers").unwrap(), "2,4");
}
