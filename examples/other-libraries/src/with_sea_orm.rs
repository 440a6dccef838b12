//! SeaORM, on Postgres or SQLite.

use outbox_core::StatementBuilder;
use sea_orm::{ConnectionTrait, DatabaseTransaction, DbBackend, Statement, TransactionTrait};

/// Returns false for a duplicate.
pub async fn publish(tx: &DatabaseTransaction, event: StatementBuilder) -> anyhow::Result<bool> {
    let backend = tx.get_database_backend();
    let insert = if backend == DbBackend::Sqlite { event.sqlite()? } else { event.postgres()? };
    let values = insert.values().iter().map(|value| value.clone().into());
    let result = tx.execute_raw(Statement::from_sql_and_values(backend, insert.sql(), values));
    Ok(result.await?.rows_affected() == 1)
}

/// Publishes, and runs `sql`. If that fails, the event is rolled back too.
pub async fn save(url: &str, event: StatementBuilder, sql: &str) -> anyhow::Result<bool> {
    let tx = sea_orm::Database::connect(url).await?.begin().await?;
    let is_new = publish(&tx, event).await?;
    tx.execute_unprepared(sql).await?;
    tx.commit().await?;
    Ok(is_new)
}
