//! tokio-postgres.

use outbox_core::StatementBuilder;
use tokio_postgres::{NoTls, Transaction};

/// Returns false for a duplicate.
pub async fn publish(tx: &Transaction<'_>, event: StatementBuilder) -> anyhow::Result<bool> {
    let insert = event.postgres()?;
    Ok(tx.execute_raw(insert.sql(), insert.values()).await? == 1)
}

/// Publishes, and runs `sql`. If that fails, the event is rolled back too.
pub async fn save(url: &str, event: StatementBuilder, sql: &str) -> anyhow::Result<bool> {
    let (mut client, connection) = tokio_postgres::connect(url, NoTls).await?;
    // A failure of the connection also fails the client's next call.
    tokio::spawn(connection);
    let tx = client.transaction().await?;
    let is_new = publish(&tx, event).await?;
    tx.batch_execute(sql).await?;
    tx.commit().await?;
    Ok(is_new)
}
