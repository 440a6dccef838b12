//! Migrating the schema, and checking its version.

use std::time::Duration;

use outbox_core::engine_api::AnyPool;
use outbox_core::{MigrateError, Migration};

use super::{Admin, Result};
use crate::store::admin::{AdminStore, Location};
use crate::store::{StoreError, require_protocol};
use crate::{Error, ErrorKind};

const NOTABLE_WAIT: Duration = Duration::from_secs(10);

impl Admin {
    /// Returns the schema's version. Fails with [`ErrorKind::Schema`] if it is missing, or older than
    /// this program needs, and with [`ErrorKind::TooOld`] if it no longer serves this release. No other method checks this, except [`doctor`](Self::doctor).
    pub async fn check_schema(&self) -> Result<i64> {
        require_schema(&*self.store().await?, &self.pool).await
    }

    /// Creates the outbox's tables or brings them up to date, and returns the schema's version.
    /// Unlike the `migrate` command, it records no handlers.
    pub async fn migrate(&self) -> Result<i64> {
        migrate(&self.pool).await?;
        let version = self.check_schema().await?;
        announce_location(&*self.store().await?).await?;
        Ok(version)
    }
}

pub(crate) async fn migrate(pool: &AnyPool) -> Result<()> {
    let mut migrating = std::pin::pin!(pool.migrate());
    let migrated = match tokio::time::timeout(NOTABLE_WAIT, &mut migrating).await {
        Ok(migrated) => migrated,
        Err(_) => {
            tracing::warn!("still migrating, or waiting for a lock or a connection in order to");
            migrating.await
        }
    };
    migrated.map_err(|error| {
        let message = error.to_string();
        match error {
            MigrateError::Database(source) => {
                Error::with_source(ErrorKind::Database, message, source)
            }
            MigrateError::TimedOut => Error::new(ErrorKind::TimedOut, message),
            other => Error::with_source(ErrorKind::Schema, message, other),
        }
    })
}

pub(crate) async fn require_schema(store: &AdminStore, pool: &AnyPool) -> Result<i64> {
    let needed = pool.kind().migrations().last().map_or(0, Migration::version);
    let version = store.schema_version().await.map_err(|cause| {
        let is_missing = is_missing_table(&cause);
        let error = Error::from(cause).map_message(|cause| {
            format!("cannot read the outbox ({cause}): has `migrate` been run?")
        });
        if is_missing { error.with_kind(ErrorKind::Schema) } else { error }
    })?;
    if version < needed {
        let message = format!(
            "the outbox's schema is at version {version} and this program needs {needed}: run `migrate`"
        );
        return Err(Error::new(ErrorKind::Schema, message));
    }
    require_protocol(store.schema().await?.oldest_protocol().into())?;
    if version > needed {
        tracing::warn!(
            version,
            known = needed,
            "the outbox's schema is from a newer release, and still serves this one"
        );
    }
    Ok(version)
}

/// Logs which schema's outbox the search path leads to.
pub(crate) async fn announce_location(store: &AdminStore) -> Result<()> {
    let Some(postgres) = store.postgres_checks() else { return Ok(()) };
    let location = postgres.location().await?;
    match borrowed_outbox(&location) {
        Some([text, remedy]) => tracing::warn!("{text}: {remedy}"),
        None => tracing::info!("using the outbox in the schema {}", location.schema),
    }
    Ok(())
}

/// What to say, and the remedy, if the outbox is not in the first schema of the search path.
pub(super) fn borrowed_outbox(location: &Location) -> Option<[String; 2]> {
    let Location { schema, first, is_first } = location;
    (!is_first).then(|| {
        [
            format!("using the outbox in the schema {schema}, as the search_path finds none in {first}"),
            format!(
                "if {first} should have its own, create that schema and `migrate` once with it alone \
                 as the search_path"
            ),
        ]
    })
}

/// Postgres has a code for it, and SQLite only a message.
fn is_missing_table(error: &StoreError) -> bool {
    let StoreError::Sql(sqlx::Error::Database(error)) = error else { return false };
    error.code().as_deref() == Some("42P01") || error.message().starts_with("no such table")
}
