//! The flags and the file that set up BullMQ, and `doctor`'s look at its Redis.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;

use super::environment::given;
use super::output::inert;
use super::text_file;
use crate::BullMq;
use crate::admin::{Finding, Level};

const MAX_FILE_MIB: u64 = 1;

#[derive(Args)]
pub(super) struct BullMqOptions {
    /// Feed a BullMQ queue with the jobs enqueued for it, and with the events of a type; repeat it
    /// or separate them by commas
    #[arg(long, env = "OUTBOX_BULLMQ", value_delimiter = ',', value_name = "[EVENT_TYPE=]QUEUE")]
    bullmq: Vec<String>,

    /// A TOML file of BullMQ queues, with their event types and job options
    #[arg(long, env = "OUTBOX_BULLMQ_CONFIG", value_name = "FILE")]
    bullmq_config: Option<PathBuf>,

    /// BullMQ's Redis, which must be durable [default: REDIS_URL]
    #[arg(long, env = "OUTBOX_BULLMQ_URL", hide_env_values = true, value_name = "URL")]
    bullmq_url: Option<String>,

    /// The prefix of BullMQ's keys [default: bull]
    #[arg(long, env = "OUTBOX_BULLMQ_PREFIX", value_name = "PREFIX")]
    bullmq_prefix: Option<String>,

    /// For `doctor`: BullMQ's Redis is durable without an append-only file, as a managed one may be
    #[arg(long, env = "OUTBOX_BULLMQ_ASSUME_DURABLE", value_parser = BoolishValueParser::new())]
    bullmq_assume_durable: bool,
}

impl BullMqOptions {
    fn routes(&self) -> impl Iterator<Item = &str> {
        self.bullmq.iter().filter_map(|route| given(Some(route)))
    }

    fn names_queues(&self) -> bool {
        self.routes().next().is_some() || self.bullmq_config.is_some()
    }

    /// Flags hold over the file. The URL is empty if nothing gives one.
    fn read(&self, redis_url: Option<&str>) -> anyhow::Result<BullMq> {
        let file = self.bullmq_config.as_ref().map(|file| file.to_string_lossy());
        let mut values = self.routes().chain(file.as_deref()).chain(self.bullmq_prefix.as_deref());
        ensure!(!values.any(|value| value.contains("://")), "BullMQ's URL goes in --bullmq-url");
        let mut bullmq = BullMq::new(given(redis_url).unwrap_or_default());
        if let Some(file) = &self.bullmq_config {
            let read = || anyhow::Ok(bullmq.toml(&text_file::read(file, MAX_FILE_MIB)?)?);
            let name = inert(&file.display().to_string());
            bullmq = read().with_context(|| format!("cannot read {name}"))?;
        }
        if let Some(url) = given(self.bullmq_url.as_deref()) {
            bullmq = bullmq.url(url);
        }
        if let Some(prefix) = given(self.bullmq_prefix.as_deref()) {
            bullmq = bullmq.prefix(prefix);
        }
        if self.bullmq_assume_durable {
            bullmq = bullmq.assume_durable(true);
        }
        Ok(self.routes().fold(bullmq, |bullmq, route| match route.split_once('=') {
            Some((event_type, queue)) => bullmq.route(event_type.trim(), queue.trim()),
            None => bullmq.queue(route),
        }))
    }

    /// `None` if this process is to feed no queue.
    pub fn settings(&self, redis_url: Option<&str>) -> anyhow::Result<Option<BullMq>> {
        if !self.names_queues() {
            return Ok(None);
        }
        let bullmq = self.read(redis_url)?;
        ensure!(bullmq.has_url(), "BullMQ needs its Redis: give --bullmq-url or REDIS_URL");
        Ok(Some(bullmq))
    }

    /// Empty unless BullMQ is in use: `is_recorded` in the database, or named by these options.
    pub async fn examine(
        &self,
        is_recorded: bool,
        redis_url: Option<&str>,
    ) -> anyhow::Result<Vec<Finding>> {
        if !is_recorded && !self.names_queues() && given(self.bullmq_url.as_deref()).is_none() {
            return Ok(Vec::new());
        }
        let bullmq = self.read(redis_url)?;
        if !bullmq.has_url() {
            let unchecked = Finding::new(
                "bullmq",
                Level::Warning,
                "relays feed BullMQ, whose Redis was not checked",
            );
            return Ok(vec![unchecked.with_remedy("give `doctor` their --bullmq-url")]);
        }
        Ok(bullmq.check().await)
    }
}
