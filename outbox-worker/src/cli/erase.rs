//! `erase`.

use std::time::Duration;

use anyhow::{Context, ensure};
use outbox_core::__private::AnyPool;
use outbox_core::{Database, current_tx, unit_of_work};
use serde_json::json;
use sqlx::Pool;

use super::database::{DatabaseUrl, Missing};
use super::output::{Output, confirm, counted};
use crate::builder::require_schema;
use crate::store::Store;

const DEADLINE: Duration = Duration::from_secs(600);

pub(super) async fn run(
    database: &DatabaseUrl,
    key: &str,
    yes: bool,
    output: Output,
) -> anyhow::Result<()> {
    let pool = database.connect(Missing::Refuse, 1).await?;
    let store = Store::patient(&pool);
    require_schema(&store, &pool).await?;
    let kept = store.count_with_key(key).await?;
    let events = counted(kept, "event");
    ensure!(
        yes || kept == 0 || confirm(&format!("Erase {events} for good?"))? == Some(true),
        "nothing was erased; to erase {events} without being asked, add --yes"
    );
    let erased: u64 = match pool {
        #[cfg(feature = "postgres")]
        AnyPool::Postgres(pool) => erase(&pool, key).await?,
        #[cfg(feature = "sqlite")]
        AnyPool::Sqlite(pool) => erase(&pool, key).await?,
    };
    output.show(&json!({ "erased": erased }), |_| format!("erased {}", counted(erased, "event")))
}

async fn erase<DB: Database>(pool: &Pool<DB>, key: &str) -> anyhow::Result<u64> {
    let erase =
        unit_of_work(pool, async { Ok(outbox_core::erase(&mut current_tx::<DB>()?, key).await?) });
    tokio::time::timeout(DEADLINE, erase)
        .await
        .context("the database did not finish within ten minutes")?
}
