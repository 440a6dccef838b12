//! The subcommands and flags of `dead`.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args, Subcommand};
use outbox_engine::phrases::parse_age;

#[derive(Subcommand)]
pub(super) enum DeadAction {
    /// List dead jobs, and what they died of
    List(ListOptions),
    /// Run dead jobs again, with all their attempts
    Retry(Selection),
    /// Delete dead jobs for good
    Discard(Selection),
}

#[derive(Args)]
pub(super) struct Filter {
    /// This handler's dead jobs
    #[arg(long, value_name = "ID", conflicts_with = "events")]
    pub handler: Option<String>,
    /// This tenant's dead jobs or events
    #[arg(long)]
    pub tenant: Option<String>,
    /// Only those whose error or cause has this text, in any case
    #[arg(long, value_name = "TEXT", conflicts_with = "events", value_parser = NonEmptyStringValueParser::new())]
    pub error: Option<String>,
    /// Only those that died since then: 2h for two hours ago, or a time in UTC
    #[arg(long, value_name = "TIME", value_parser = parse_age)]
    pub since: Option<Duration>,
    /// With --events, those of exactly this type
    #[arg(long = "type", value_name = "TYPE", requires = "events", conflicts_with_all = ["handler", "error"])]
    pub event_type: Option<String>,
}

#[derive(Args)]
pub(super) struct ListOptions {
    #[command(flatten)]
    pub filter: Filter,
    /// List only the causes, or with --events the types
    #[arg(long, conflicts_with_all = ["limit", "page"])]
    pub causes: bool,
    /// List dead events instead: those that no handler subscribes to
    #[arg(long)]
    pub events: bool,
    /// How many to a page [default: 50; with --json and no --page, all]
    #[arg(long)]
    pub limit: Option<NonZeroUsize>,
    /// Which page, from 1
    #[arg(long)]
    pub page: Option<NonZeroUsize>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").args(["ids", "handler", "event_type", "all"])))]
#[command(group(
    ArgGroup::new("any").required(true).multiple(true).args(["ids", "handler", "event_type", "tenant", "all"])
))]
pub(super) struct Selection {
    /// Job ids, or with --events event ids
    #[arg(value_name = "ID", conflicts_with_all = ["error", "since", "tenant"])]
    pub ids: Vec<String>,
    #[command(flatten)]
    pub filter: Filter,
    /// Every one
    #[arg(long)]
    pub all: bool,
    /// Act on dead events instead of jobs
    #[arg(long)]
    pub events: bool,
    /// Do not ask before discarding more than ten
    #[arg(long, short)]
    pub yes: bool,
}
