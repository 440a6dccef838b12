//! Erasing the events of an ordering key or of a tenant.

use std::time::Duration;

use outbox_core::PublishError;
use outbox_core::engine_api::AnyPool;

use super::tenants::check_tenant;
use super::{Admin, Pending, Result};
use crate::store::StoreError;
use crate::store::admin::TenantEvents;
use crate::{Error, ErrorKind};

const DEADLINE: Duration = Duration::from_secs(600);

/// Erases when awaited, and gives the number of events. Made by [`Admin::erase`] or
/// [`Admin::erase_tenant`].
#[derive(Debug)]
#[must_use = "it does nothing until it is awaited"]
pub struct Erase {
    admin: Admin,
    scope: Scope,
    dry_run: bool,
}

#[derive(Debug)]
enum Scope {
    Key(String),
    Tenant { tenant: String, key: Option<String> },
}

impl Admin {
    /// Deletes every kept event that has exactly this ordering key, with its jobs and their errors, and
    /// the instances that such events have started, in a transaction of its own.
    /// To erase in your transaction, use [`outbox_core::erase`].
    pub fn erase(&self, key: impl Into<String>) -> Erase {
        Erase { admin: self.clone(), scope: Scope::Key(key.into()), dry_run: false }
    }

    /// Deletes every event that exactly this tenant has when the call begins, with its jobs and their
    /// errors, and the instances that its events have started.
    /// A job that a worker holds by then may still run once, and its error is not stored.
    ///
    /// It reads all kept events, newest first, and commits a batch at a time. What it did before an
    /// error stays done, and calling it again does the rest.
    pub fn erase_tenant(&self, tenant: impl Into<String>) -> Erase {
        let scope = Scope::Tenant { tenant: tenant.into(), key: None };
        Erase { admin: self.clone(), scope, dry_run: false }
    }
}

impl Erase {
    /// Only this tenant's events of the key. It then works in batches, as
    /// [`erase_tenant`](Admin::erase_tenant) does, but reads only the key's events.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        let key = match self.scope {
            Scope::Key(key) => Some(key),
            Scope::Tenant { key, .. } => key,
        };
        Self { scope: Scope::Tenant { tenant: tenant.into(), key }, ..self }
    }

    /// Whether to only count, and change nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    async fn run(self) -> Result<u64> {
        let Self { admin, scope, dry_run } = self;
        let key = match scope {
            // No key holds NUL, and Postgres would fail the statement.
            Scope::Key(key) | Scope::Tenant { key: Some(key), .. } if key.contains('\0') => {
                return Ok(0);
            }
            Scope::Key(key) => key,
            Scope::Tenant { tenant, key } => {
                check_tenant(&tenant)?;
                let events = TenantEvents { tenant: &tenant, key: key.as_deref() };
                let store = admin.store().await?;
                return Ok(match dry_run {
                    true => store.count_tenant_events(events).await?,
                    false => store.erase_tenant_events(events).await?,
                });
            }
        };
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
