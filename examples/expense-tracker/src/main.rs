//! Run with `cargo run -p expense-tracker`.

mod http;
mod story;

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use database::Pool;

/// Tracks spending against budgets. With no command, plays a short story on SQLite.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Offers the HTTP API. Run `expense-worker run` beside it.
    Serve {
        /// The database, which gets its tables if it lacks them.
        #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
        database_url: String,

        /// The address to listen on. Port 0 picks a free one.
        #[arg(long, env = "LISTEN", default_value = "127.0.0.1:3000")]
        listen: SocketAddr,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Arguments::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(arguments: Arguments) -> Result<()> {
    match arguments.command {
        None => story::play().await,
        Some(Command::Serve { database_url, listen }) => {
            http::serve(open(&database_url).await?, listen).await
        }
    }
}

async fn open(url: &str) -> Result<Pool> {
    let pool = database::connect(url).await?;
    let schemas = [transactions::SCHEMA, budgets::SCHEMA, notifications::SCHEMA, activity::SCHEMA];
    database::migrate(&pool, &schemas).await?;
    Ok(pool)
}
