//! From `DATABASE_URL` to a pool, with errors that never repeat the URL: it may hold a password.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use clap::Args;
use outbox_core::engine_api::{AnyPool, DatabaseKind};
use sqlx::pool::PoolOptions;
use sqlx::{ConnectOptions, Connection, Database, Pool};
use tokio::time::timeout;

#[cfg(feature = "postgres")]
use super::postgres_url::PostgresUrl;
use crate::admin::{Admin, Finding};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Args)]
pub(super) struct DatabaseUrl {
    /// postgres://… or sqlite://…
    #[arg(long, env = "DATABASE_URL", global = true, hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
}

/// What to do about a SQLite file that does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Missing {
    Create,
    Refuse,
}

impl From<String> for DatabaseUrl {
    fn from(url: String) -> Self {
        Self { database_url: Some(url) }
    }
}

impl DatabaseUrl {
    fn text(&self) -> anyhow::Result<&str> {
        let url = self.database_url.as_deref().map(str::trim).filter(|url| !url.is_empty());
        url.context(
            "DATABASE_URL is not set: give it, or --database-url, as postgres://… or sqlite://…",
        )
    }

    pub fn kind(&self) -> anyhow::Result<DatabaseKind> {
        match self.text()?.split_once(':').map(|(scheme, _)| scheme) {
            #[cfg(feature = "postgres")]
            Some("postgres" | "postgresql") => Ok(DatabaseKind::Postgres),
            #[cfg(feature = "sqlite")]
            Some("sqlite") => Ok(DatabaseKind::Sqlite),
            _ => {
                let known = [
                    ("postgres://", cfg!(feature = "postgres")),
                    ("sqlite://", cfg!(feature = "sqlite")),
                ];
                let known: Vec<_> =
                    known.iter().filter(|(_, built)| *built).map(|(scheme, _)| *scheme).collect();
                bail!("DATABASE_URL must start with {}", known.join(" or "))
            }
        }
    }

    /// A warning for each parameter that has no effect. For SQLite, sqlx refuses those.
    #[cfg_attr(not(feature = "postgres"), allow(unused_variables))]
    pub fn ignored_parameters(&self, setting: &str) -> Vec<Finding> {
        #[cfg(feature = "postgres")]
        if let (Ok(DatabaseKind::Postgres), Ok(url)) = (self.kind(), self.text()) {
            return PostgresUrl::new(url).ignored_parameters(setting);
        }
        Vec::new()
    }

    pub fn log_ignored_parameters(&self, setting: &str) {
        for finding in self.ignored_parameters(setting) {
            tracing::warn!("{}: {}", finding.text(), finding.remedy().unwrap_or_default());
        }
    }

    #[cfg_attr(not(feature = "sqlite"), allow(unused_variables))]
    pub async fn connect(&self, missing: Missing, size: u32) -> anyhow::Result<AnyPool> {
        let url = self.text()?;
        let invalid = |error: sqlx::Error| match error {
            sqlx::Error::Configuration(cause) => anyhow!("DATABASE_URL is not valid: {cause}"),
            error => anyhow!("DATABASE_URL is not valid: {error}"),
        };
        Ok(match self.kind()? {
            #[cfg(feature = "postgres")]
            DatabaseKind::Postgres => {
                let parts = PostgresUrl::new(url);
                parts.check().context("DATABASE_URL is not valid")?;
                // sqlx logs a parameter that it does not know with its value, which may be a password.
                let parsed = tracing::subscriber::with_default(
                    tracing::subscriber::NoSubscriber::new(),
                    || url.parse(),
                );
                let options: sqlx::postgres::PgConnectOptions = parsed.map_err(invalid)?;
                let place = match options.get_socket() {
                    Some(folder) => format!("Postgres in {}", folder.display()),
                    None => format!("Postgres at {}:{}", options.get_host(), options.get_port()),
                };
                let opened = open(options, size, &place).await;
                AnyPool::Postgres(opened.map_err(|error| match parts.missing_tls_file() {
                    Some(hint) => anyhow!("{error}; {hint}"),
                    None => error,
                })?)
            }
            #[cfg(feature = "sqlite")]
            DatabaseKind::Sqlite => {
                let mut options: sqlx::sqlite::SqliteConnectOptions =
                    url.parse().map_err(invalid)?;
                if missing == Missing::Create {
                    options = options.create_if_missing(true);
                }
                let place = format!("the SQLite file {}", options.get_filename().display());
                // A `tx` handler holds the write lock while it runs, and other handlers wait for it.
                AnyPool::Sqlite(
                    open(options.busy_timeout(Duration::from_secs(300)), size, &place).await?,
                )
            }
        })
    }

    /// Connects, and checks that the schema is there.
    pub async fn admin(&self) -> anyhow::Result<Admin> {
        let admin = admin_on(self.connect(Missing::Refuse, 1).await?);
        admin.check_schema().await?;
        Ok(admin)
    }

    #[cfg(feature = "dashboard")]
    pub async fn dashboard(&self) -> anyhow::Result<crate::Dashboard> {
        let pool = self.connect(Missing::Refuse, 1).await?;
        admin_on(pool.clone()).check_schema().await?;
        Ok(match pool {
            #[cfg(feature = "postgres")]
            AnyPool::Postgres(pool) => crate::Dashboard::new(pool),
            #[cfg(feature = "sqlite")]
            AnyPool::Sqlite(pool) => {
                // The pool is only for its options, and must not keep a file open that may be replaced.
                sqlx::Connection::close(pool.acquire().await?.detach()).await?;
                crate::Dashboard::new(pool)
            }
        })
    }

    #[cfg(feature = "bullmq")]
    pub fn is_sqlite(&self) -> bool {
        self.text().is_ok_and(|url| url.starts_with("sqlite:"))
    }
}

pub(super) fn admin_on(pool: AnyPool) -> Admin {
    match pool {
        #[cfg(feature = "postgres")]
        AnyPool::Postgres(pool) => Admin::new(pool),
        #[cfg(feature = "sqlite")]
        AnyPool::Sqlite(pool) => Admin::new(pool),
    }
}

async fn open<DB: Database>(
    options: <DB::Connection as Connection>::Options,
    size: u32,
    place: &str,
) -> anyhow::Result<Pool<DB>>
where
    DB::Connection: Sized,
{
    // A pool would try again until its timeout, and then hide the cause.
    let probe = async { options.connect().await?.close().await };
    match timeout(CONNECT_DEADLINE, probe).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => {
            bail!("cannot connect to {place}: {}", outbox_engine::phrases::database_error(&error))
        }
        Err(_) => {
            bail!("cannot connect to {place}: no answer within {} s", CONNECT_DEADLINE.as_secs())
        }
    }
    let pool = PoolOptions::<DB>::new()
        .max_connections(size)
        // sqlx's own ping has no deadline, so each connection that went silent would cost a slot.
        .test_before_acquire(false)
        .before_acquire(|connection, _| Box::pin(answers(connection)))
        .after_release(|connection, _| Box::pin(answers(connection)));
    Ok(pool.connect_lazy_with(options))
}

/// Whether a connection is worth keeping. One that has reached a standby would fail job after job.
async fn answers<C: Connection + 'static>(connection: &mut C) -> sqlx::Result<bool> {
    let ask = async {
        #[cfg(feature = "postgres")]
        if let Some(connection) =
            (connection as &mut (dyn std::any::Any + Send)).downcast_mut::<sqlx::PgConnection>()
        {
            let read_only = "SELECT WHERE current_setting('transaction_read_only') = 'on'";
            return Ok(sqlx::Executor::fetch_all(connection, read_only).await?.is_empty());
        }
        connection.ping().await.map(|()| true)
    };
    let silence = |_| sqlx::Error::Io(std::io::ErrorKind::TimedOut.into());
    timeout(Duration::from_secs(2), ask).await.map_err(silence)?
}
