//! The servers, with their default settings and so with fsync on, and a fresh database for each run.

use anyhow::Result;
use clap::ValueEnum;
use outbox_rig::{Postgres, Redis};
use sqlx::postgres::PgPoolOptions;
use sqlx::{Connection, Executor, PgConnection, PgPool};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Setup {
    Postgres,
    Redis,
}

impl Setup {
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "domain-outbox",
            Self::Redis => "domain-outbox + Redis",
        }
    }
}

pub struct Lab {
    postgres: Postgres,
    pub redis: Redis,
}

pub struct Site {
    pub pool: PgPool,
    pub url: String,
    pub redis_url: Option<String>,
}

impl Lab {
    pub async fn start(logical_wal: bool) -> Result<Self> {
        let mut settings =
            vec!["max_connections=200", "shared_preload_libraries=pg_stat_statements"];
        settings.extend(logical_wal.then_some("wal_level=logical"));
        Ok(Self { postgres: Postgres::start(&settings).await?, redis: Redis::start().await? })
    }

    pub fn admin_url(&self) -> String {
        self.postgres.url("postgres")
    }

    pub fn redis_url(&self) -> String {
        self.redis.url()
    }

    /// Drops the last run's database, so that its vacuuming and checkpoints burden nobody.
    pub async fn clear(&self) -> Result<PgConnection> {
        let mut admin = PgConnection::connect(&self.admin_url()).await?;
        admin.execute("DROP DATABASE IF EXISTS bench WITH (FORCE)").await?;
        self.redis.command(&["FLUSHALL"]).await?;
        Ok(admin)
    }

    /// The URL of a new database without tables.
    pub async fn empty_database(&self) -> Result<String> {
        self.clear().await?.execute("CREATE DATABASE bench").await?;
        Ok(self.postgres.url("bench"))
    }

    /// A migrated database with the business table.
    pub async fn site(&self, setup: Setup) -> Result<Site> {
        let url = self.empty_database().await?;
        let pool = PgPoolOptions::new().connect(&url).await?;
        outbox_core::migrate(&pool).await?;
        pool.execute(
            "CREATE TABLE transactions (
                 id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, amount bigint NOT NULL)",
        )
        .await?;
        pool.execute("CHECKPOINT").await?;
        Ok(Site { pool, url, redis_url: (setup == Setup::Redis).then(|| self.redis.url()) })
    }
}
