//! Holds both stores to the rules in `crate::queue`, on seeded random walks.

#[cfg(feature = "testing")]
mod bursts;
mod model;
mod snapshot;
mod walk;

use outbox_core::engine_api::AnyPool;
use sqlx::{AssertSqlSafe, Executor};

use walk::Walk;

const SEEDS: u64 = 4;

#[tokio::test]
async fn on_sqlite_every_job_follows_the_rules() {
    for seed in 0..SEEDS {
        let pool = sqlx::SqlitePool::connect("sqlite::memory:").await.unwrap();
        Walk::new(AnyPool::Sqlite(pool), seed).await.run().await;
    }
}

#[tokio::test]
#[ignore = "needs TEST_DATABASE_URL; scripts/test runs it"]
async fn on_postgres_every_job_follows_the_rules() {
    let server: sqlx::postgres::PgConnectOptions =
        std::env::var("TEST_DATABASE_URL").unwrap().parse().unwrap();
    for seed in 0..SEEDS {
        let schema = format!("walk_{}", fastrand::u64(..));
        let options = server.clone().options([("search_path", &schema)]);
        let pool = sqlx::PgPool::connect_with(options).await.unwrap();
        pool.execute(AssertSqlSafe(format!("CREATE SCHEMA {schema}"))).await.unwrap();
        Walk::new(AnyPool::Postgres(pool.clone()), seed).await.run().await;
        pool.execute(AssertSqlSafe(format!("DROP SCHEMA {schema} CASCADE"))).await.unwrap();
    }
}
