//! Run with `cargo run -p shop`.

use std::io;
use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use shop::config::Config;
use shop::{database, server, story};
use tokio::net::TcpListener;

/// A shop for many tenants. With no command, plays its story in a temporary SQLite file.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Plays the story in a database that stays, to look at with `shop-worker`.
    Story {
        /// A database that has no orders yet.
        database_url: String,
    },
    /// Runs the API, the dashboard and a worker, as the file in `SHOP_CONFIG` says.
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
    let outcome = match Arguments::parse().command {
        None => play_in_temporary_file().await,
        Some(Command::Story { database_url }) => story::play(&database_url).await,
        Some(Command::Serve { database_url, listen }) => serve(&database_url, listen).await,
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn play_in_temporary_file() -> Result<()> {
    ensure!(!cfg!(feature = "postgres"), "this build needs a database: use `story postgres://…`");
    let folder = tempfile::tempdir()?;
    story::play(&format!("sqlite://{}/story.db", folder.path().display())).await
}

async fn serve(database_url: &str, address: SocketAddr) -> Result<()> {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let config = Config::from_env()?;
    let pool = database::open(database_url).await?;
    let stop = stop_signal()?;
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    println!("listening on http://{}", listener.local_addr()?);
    server::run(pool, config, listener, stop).await
}

#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
