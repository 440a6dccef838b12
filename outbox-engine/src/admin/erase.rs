//! Erasing the events of an ordering key.

use std::time::Duration;

use outbox_core::PublishError;
use outbox_core::engine_api::AnyPool;

use super::{Admin, Pending, Result};
use crate::store::StoreError;
use crate::{Error, ErrorKind};

const DEADLINE: Duration = Duration::from_secs(600);

/// Erases when awaited, and gives the number of events. Made by [`Admin::erase`].
#[derive(Debug)]
#[must_use = "it does nothing until it is awaited"]
pub struct Erase {
    admin: Admin,
    key: String,
    dry_run: bool,
}

impl Admin {
    /// Deletes every kept event that has exactly this ordering key, with its jobs and their errors,
    /// in a transaction of its own. To erase in your transaction, use [`outbox_core::erase`].
    pub fn erase(&self, key: impl Into<String>) -> Erase {
        Erase { admin: self.clone(), key: key.into(), dry_run: false }
    }
}

impl Erase {
    /// Whether to only count, and change nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    async fn run(self) -> Result<u64> {
        let Self { admin, key, dry_run } = self;
        // No key holds NUL, and Postgres would fail the statement.
        if key.contains('\0') {
            return Ok(0);
        }
        if dry_run {
            return Ok(admin.store().await?.count_with_key(&key).await?);
        }
        match tokio::time::timeout(DEADLINE, erase(&admin.pool, key)).await {
            Ok(Ok(erased)) => Ok(erased),
            Ok(Err(PublishError::Database(error))) => Err(StoreError::from(error).into()),
            Ok(Err(error)) => {
                Err(Error::with_source(ErrorKind::Internal, error.to_string(), error))
            }
            Err(_) => Err(Error::new(
                ErrorKind::TimedOut,
                "the database did not finish within ten minutes",
            )),
        }
    }
}

async fn erase(pool: &AnyPool, key: String) -> std::result::Result<u64, PublishError> {
    macro_rules! erase_in {
        ($begin:expr) => {{
            let mut tx = $begin.await?;
            let erased = outbox_core::erase(&mut tx, key).await?;
            tx.commit().await?;
            Ok(erased)
        }};
    }
    match *pool {
        #[cfg(feature = "postgres")]
        AnyPool::Postgres(ref pool) => erase_in!(pool.begin()),
        #[cfg(feature = "sqlite")]
        AnyPool::Sqlite(ref pool) => erase_in!(pool.begin_with("BEGIN IMMEDIATE")),
    }
}

impl IntoFuture for Erase {
    type Output = Result<u64>;
    type IntoFuture = Pending<'static, u64>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
