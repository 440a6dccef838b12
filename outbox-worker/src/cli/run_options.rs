//! The flags of `run` and `relay`.

use std::time::Duration;

use clap::Args;
use clap::builder::BoolishValueParser;
use outbox_engine::phrases::parse_duration as duration;

#[derive(Args)]
pub(super) struct ServiceOptions {
    /// The service that this process and its handlers belong to [default: the binary's name]
    #[arg(long, env = "OUTBOX_SERVICE")]
    pub service: Option<String>,

    /// Take this handler id, with its jobs, from the service that has it; repeat it or separate them
    /// by commas
    #[arg(long, env = "OUTBOX_TAKE_OVER", value_delimiter = ',', value_name = "ID")]
    pub take_over: Vec<String>,
}

#[derive(Args)]
pub(super) struct RelayOptions {
    /// Offer jobs through this Redis (with Postgres only)
    #[arg(long, env = "REDIS_URL", hide_env_values = true, value_name = "URL")]
    pub redis_url: Option<String>,

    #[command(flatten)]
    pub service: ServiceOptions,

    /// How long this process may be silent before its jobs go to others [default: 15s]
    #[arg(long, env = "OUTBOX_LEASE", value_parser = duration, value_name = "DURATION")]
    pub lease: Option<Duration>,

    /// How long dispatched events are kept [default: 7d]
    #[arg(long, env = "OUTBOX_RETENTION", value_parser = duration, value_name = "DURATION")]
    pub retention: Option<Duration>,

    /// Leave the schema as it is
    #[arg(long, env = "OUTBOX_NO_MIGRATE", value_parser = BoolishValueParser::new())]
    pub no_migrate: bool,

    /// Poll for work, and never LISTEN
    #[arg(long, env = "OUTBOX_NO_LISTEN", value_parser = BoolishValueParser::new())]
    pub no_listen: bool,

    /// LISTEN at this postgres://… address, when DATABASE_URL leads to a pooler
    #[arg(long, env = "OUTBOX_LISTEN_URL", hide_env_values = true, value_name = "URL")]
    pub listen_url: Option<String>,

    /// Exit once no event is due and no job is left that this process could run
    #[arg(long, env = "OUTBOX_UNTIL_IDLE", value_parser = BoolishValueParser::new())]
    pub until_idle: bool,

    /// Serve /metrics, /livez and /readyz at this address, such as 0.0.0.0:9464
    #[cfg(feature = "telemetry")]
    #[arg(long, env = "OUTBOX_METRICS_LISTEN", value_parser = super::arguments::address, value_name = "ADDRESS")]
    pub metrics_listen: Option<std::net::SocketAddr>,

    #[cfg(feature = "bullmq")]
    #[command(flatten)]
    pub bullmq: super::bullmq::BullMqOptions,

    #[cfg(feature = "__brokers")]
    #[command(flatten)]
    pub brokers: super::brokers::BrokerOptions,
}

#[derive(Args)]
pub(super) struct RunOptions {
    /// Serve only these queues; repeat it or separate them by commas [default: all]
    #[arg(long, env = "OUTBOX_QUEUE", value_delimiter = ',')]
    pub queue: Vec<String>,

    /// How many jobs run at once [default: 32]
    #[arg(long, env = "OUTBOX_CONCURRENCY", value_name = "JOBS")]
    pub concurrency: Option<usize>,

    /// Connections in the handlers' pool, and how many `tx` handlers run at once
    #[arg(long, env = "OUTBOX_POOL_SIZE", value_name = "CONNECTIONS", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub pool_size: u32,

    /// How long running jobs get to finish at a stop [default: 25s]
    #[arg(long, env = "OUTBOX_SHUTDOWN_GRACE", value_parser = duration, value_name = "DURATION")]
    pub shutdown_grace: Option<Duration>,

    /// How long a handler may be absent from every worker before its jobs go dead [default: 60s]
    #[arg(long, env = "OUTBOX_MISSING_GRACE", value_parser = duration, value_name = "DURATION")]
    pub missing_grace: Option<Duration>,

    /// Leave relaying to other processes
    #[arg(long, env = "OUTBOX_NO_RELAY", value_parser = BoolishValueParser::new())]
    pub no_relay: bool,

    // Last, as it ends with the brokers' headings.
    #[command(flatten)]
    pub relay: RelayOptions,
}
