//! SeaORM, on Postgres or SQLite.

use outbox_core::StatementBuilder;
use sea_orm::{
    ConnectionTrait, DatabaseTransaction, DbBackend, SqliteTransactionMode, Statement,
    TransactionOptions, TransactionTrait,
};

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
    // On SQLite, a plain BEGIN that reads and then writes fails beside a worker.
    let sqlite_transaction_mode = Some(SqliteTransactionMode::Immediate);
    let options = TransactionOptions { sqlite_transaction_mode, ..TransactionOptions::default() };
    let tx = sea_orm::Database::connect(url).await?.begin_with_options(options).await?;
    let is_new = publish(&tx, event).await?;
    tx.execute_unprepared(sql).await?;
    tx.commit().await?;
    Ok(is_new)
}
