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
    prints_statements: bool,
}

pub struct Site {
    pub pool: PgPool,
    pub url: String,
    pub redis_url: Option<String>,
}

impl Lab {
    pub async fn start(logical_wal: bool, prints_statements: bool) -> Result<Self> {
        let mut settings =
            vec!["max_connections=200", "shared_preload_libraries=pg_stat_statements"];
        settings.extend(logical_wal.then_some("wal_level=logical"));
        settings.extend(prints_statements.then_some("pg_stat_statements.track=all"));
        let (postgres, redis) = (Postgres::start(&settings).await?, Redis::start().await?);
        Ok(Self { postgres, redis, prints_statements })
    }

    pub fn admin_url(&self) -> String {
        self.postgres.url("postgres")
    }

    pub fn postgres_port(&self) -> u16 {
        self.postgres.port()
    }

    pub fn redis_url(&self) -> String {
        self.redis.url()
    }

    /// Drops the last run's database, so that its vacuuming and checkpoints burden nobody.
    pub async fn clear(&self) -> Result<PgConnection> {
        let mut admin = PgConnection::connect(&self.admin_url()).await?;
        if self.prints_statements {
            print_statements(&mut admin).await?;
        }
        admin.execute("DROP DATABASE IF EXISTS bench WITH (FORCE)").await?;
        self.redis.command(&["FLUSHALL"]).await?;
        Ok(admin)
    }

    /// The URL of a new database without tables.
    pub async fn empty_database(&self) -> Result<String> {
        self.clear().await?.execute("CREATE DATABASE bench").await?;
        Ok(self.postgres.url("bench"))
    }

    /// The same with the business table.
    pub async fn business_database(&self) -> Result<String> {
        let url = self.empty_database().await?;
        let mut connection = PgConnection::connect(&url).await?;
        let table = "CREATE TABLE transactions (
                         id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, amount bigint NOT NULL)";
        connection.execute(table).await?;
        connection.execute("CHECKPOINT").await?;
        Ok(url)
    }

    /// A migrated database with the business table.
    pub async fn site(&self, setup: Setup) -> Result<Site> {
        let url = self.business_database().await?;
        let pool = PgPoolOptions::new().connect(&url).await?;
        outbox_core::migrate(&pool).await?;
        Ok(Site { pool, url, redis_url: (setup == Setup::Redis).then(|| self.redis.url()) })
    }
}

/// The statements that have taken longest since the last time, those inside functions too.
async fn print_statements(admin: &mut PgConnection) -> Result<()> {
    admin.execute("CREATE EXTENSION IF NOT EXISTS pg_stat_statements").await?;
    let longest = r"
        SELECT format('%7s ms %7s calls %8s rows  %s', round(total_exec_time), calls, rows,
                      left(regexp_replace(query, '\s+', ' ', 'g'), 100))
        FROM pg_stat_statements ORDER BY total_exec_time DESC LIMIT 20";
    let lines: Vec<String> = sqlx::query_scalar(longest).fetch_all(&mut *admin).await?;
    eprintln!("{}\n", lines.join("\n"));
    admin.execute("SELECT pg_stat_statements_reset()").await?;
    Ok(())
}
