//! diesel-async, on Postgres.

use diesel::sql_types::{Nullable, Text};
use diesel_async::{AsyncConnection, AsyncPgConnection, RunQueryDsl};
use outbox_core::StatementBuilder;

/// Call it inside `transaction`. Returns false for a duplicate.
pub async fn publish(tx: &mut AsyncPgConnection, event: StatementBuilder) -> anyhow::Result<bool> {
    let insert = event.postgres()?;
    let mut query = diesel::sql_query(insert.sql()).into_boxed();
    for value in insert.values() {
        query = query.bind::<Nullable<Text>, _>(value);
    }
    Ok(query.execute(tx).await? == 1)
}

/// Publishes, and runs `sql`. If that fails, the event is rolled back too.
pub async fn save(url: &str, event: StatementBuilder, sql: &str) -> anyhow::Result<bool> {
    let mut connection = AsyncPgConnection::establish(url).await?;
    let work = connection.transaction(async |tx| {
        let is_new = publish(tx, event).await?;
        diesel::sql_query(sql).execute(tx).await?;
        Ok(is_new)
    });
    work.await
}
