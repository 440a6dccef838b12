//! The commands, and the flags of those that have few.

#[cfg(any(feature = "dashboard", feature = "telemetry"))]
use std::net::SocketAddr;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use outbox_engine::phrases::parse_duration as duration;

use super::database::DatabaseUrl;
use super::dead_options::DeadAction;
use super::run_options::{RelayOptions, RunOptions, ServiceOptions};

/// Relays domain events and runs their handlers.
#[derive(Parser)]
#[command(version, name = "outbox-worker")]
pub(super) struct Arguments {
    #[command(flatten)]
    pub database: DatabaseUrl,

    /// Print results as JSON
    #[arg(long, global = true)]
    pub json: bool,

    /// How logs are written to standard error
    #[arg(long, global = true, env = "OUTBOX_LOG_FORMAT", value_name = "FORMAT")]
    #[arg(default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Migrate, then relay events and run this program's handlers
    Run(RunOptions),
    /// Migrate, then turn events into jobs for the workers of any service
    Relay(RelayOptions),
    /// Bring the schema up to date and record this program's handlers
    Migrate {
        /// Print the SQL, version by version, instead of running it
        #[arg(long)]
        print: bool,
        /// With --print, start at this version
        #[arg(long, requires = "print", value_name = "VERSION", default_value_t = 1)]
        from: i64,
        #[command(flatten)]
        service: ServiceOptions,
    },
    /// Count events and jobs, and show how each handler is doing
    Status {
        /// Count every event, even if there are over a million
        #[arg(long)]
        exact: bool,
        /// Only this tenant's events, and its jobs by handler
        #[arg(long)]
        tenant: Option<String>,
    },
    /// Look for what is stuck, and name each remedy. Exits with 3 if something is
    Doctor(DoctorOptions),
    /// Tell what became of an event, or find one
    #[command(subcommand)]
    Event(EventAction),
    /// List, show or cancel the instances of processes
    #[command(subcommand)]
    Process(super::process::ProcessAction),
    /// Serve the dashboard
    #[cfg(feature = "dashboard")]
    Dashboard(DashboardOptions),
    /// Print this program's events and handlers, or check them against an earlier catalog
    #[cfg(feature = "catalog")]
    Catalog(CatalogOptions),
    /// List the subscribed handlers, look at one, or retire one
    Handlers {
        #[command(subcommand)]
        action: Option<HandlersAction>,
    },
    /// List, retry or discard dead jobs and events
    #[command(subcommand)]
    Dead(DeadAction),
    /// Stop starting the jobs of a handler, a queue or a tenant, on every worker
    Pause(Target),
    /// Undo `pause`
    Resume(Target),
    /// Give a new or mended handler the kept events
    Backfill(BackfillOptions),
    /// Delete every kept event that has this key or tenant, with its jobs and the instances that it started
    Erase(EraseOptions),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(super) struct DoctorOptions {
    /// The Redis that the workers use
    #[arg(long, env = "REDIS_URL", hide_env_values = true, value_name = "URL")]
    pub redis_url: Option<String>,
    /// Name the transactions that have been open for this long
    #[arg(long, value_parser = duration, value_name = "DURATION", default_value = "5m")]
    pub old_transaction: Duration,
    #[cfg(feature = "bullmq")]
    #[command(flatten)]
    pub bullmq: super::bullmq::BullMqOptions,
    #[cfg(feature = "__brokers")]
    #[command(flatten)]
    pub brokers: super::brokers::BrokerOptions,
}

#[derive(Subcommand)]
pub(super) enum EventAction {
    /// Show its payload, each handler's state and error, what caused it and what it caused
    Show {
        /// The event's id, or that of one of its jobs
        id: String,
    },
    /// List the newest events by type, time, tenant and what became of them
    List(super::event::ListOptions),
    /// List the newest events that have this id, key, type or correlation id, or else the newest of all
    Find {
        key: Option<String>,
        /// How many at most
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        limit: u32,
    },
}

#[cfg(feature = "dashboard")]
#[derive(Args)]
pub(super) struct DashboardOptions {
    /// The address to serve. Any but a loopback one needs a token
    #[arg(long, env = "OUTBOX_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:8484")]
    #[arg(value_parser = address)]
    pub listen: SocketAddr,
    /// The password to ask for, with any user name: at least 16 characters
    #[arg(long, env = "OUTBOX_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// Show everything, and change nothing
    #[arg(long, env = "OUTBOX_READ_ONLY", value_parser = clap::builder::BoolishValueParser::new())]
    pub read_only: bool,
}

#[cfg(feature = "catalog")]
#[derive(Args)]
pub(super) struct CatalogOptions {
    /// What to print
    #[arg(long, default_value = "asyncapi", ignore_case = true)]
    pub format: CatalogFormat,
    #[command(subcommand)]
    pub action: Option<CatalogAction>,
    #[cfg(feature = "__brokers")]
    #[command(flatten)]
    pub brokers: super::brokers::BrokerOptions,
}

#[cfg(feature = "catalog")]
#[derive(Clone, Copy, ValueEnum)]
pub(super) enum CatalogFormat {
    Asyncapi,
    Mermaid,
}

#[cfg(feature = "catalog")]
#[derive(Subcommand)]
pub(super) enum CatalogAction {
    /// Exit with 3 if this program would strand the jobs or events of the one that printed FILE
    Check { file: std::path::PathBuf },
}

#[derive(Args)]
#[group(required = true, multiple = true)]
pub(super) struct Target {
    /// The handler's id, or an alias. With --tenant, it can be repeated
    #[arg(long, value_name = "ID")]
    pub handler: Vec<String>,
    /// Every handler on this queue, now or later
    #[arg(long, conflicts_with_all = ["handler", "tenant"])]
    pub queue: Option<String>,
    /// Only this tenant's jobs: at every handler, or at those that --handler names
    #[arg(long)]
    pub tenant: Option<String>,
}

#[derive(Args)]
pub(super) struct EraseOptions {
    /// The text of the events' `#[domain_event(key)]`, exactly
    #[arg(required_unless_present = "tenant")]
    pub key: Option<String>,
    /// All events of this tenant, or with a key only its events of that key
    #[arg(long)]
    pub tenant: Option<String>,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub(super) struct BackfillOptions {
    /// The handler's id, or an alias
    #[arg(long, value_name = "ID")]
    pub handler: String,
    /// How far back to go, such as 3d. The same value resumes a backfill that was interrupted
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    pub since: Duration,
    /// Only count
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Subcommand)]
pub(super) enum HandlersAction {
    /// Show a handler's options, and its throughput, wait and run time in the last hour
    Show {
        /// The handler's id, or an alias
        id: String,
    },
    /// List a handler's jobs, each with its event and key
    Jobs(super::handler::JobsOptions),
    /// End a handler's subscription, so that it gets no more jobs
    Retire {
        /// The handler's id, or an alias
        id: String,
        /// Discard its jobs without asking
        #[arg(long, visible_alias = "yes", conflicts_with = "keep_jobs")]
        discard_jobs: bool,
        /// Keep its jobs without asking
        #[arg(long)]
        keep_jobs: bool,
    },
}

#[cfg(any(feature = "dashboard", feature = "telemetry"))]
pub(super) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let numeric = text.trim().replacen("localhost:", "127.0.0.1:", 1);
    numeric.parse().map_err(|_| "write an IP address or localhost, and a port, like 127.0.0.1:8484")
}
