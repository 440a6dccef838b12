use std::time::Duration;

use proc_macro2::Ident;
use syn::parse::ParseStream;
use syn::{LitStr, Result};

use super::{pattern, reaction, schedule};
use crate::name::Name;
use crate::option;
use crate::private::Private;
use crate::value::{Rate, Value};

pub const KNOWN: &[&str] = &[
    "id",
    "aliases",
    "queue",
    "attempts",
    "backoff",
    "timeout",
    "ordered",
    "concurrency",
    "rate",
    "tenant_concurrency",
    "tenant_rate",
    "batch_size",
    "batch_wait",
    "crate",
];

pub const KNOWN_ON_SCHEDULE: &[&str] =
    &["tz", "id", "aliases", "queue", "attempts", "backoff", "timeout", "concurrency", "crate"];

const MILLISECOND: Duration = Duration::from_millis(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_LISTED_BACKOFF: Duration = Duration::from_secs(30 * 24 * 3600);
/// The engine's `BackoffList` has room for as many.
const MAX_BACKOFF_LIST: usize = 32;

/// What a handler is called for.
pub enum Trigger {
    /// By name or pattern; at least one.
    Events(Vec<LitStr>),
    Schedule {
        cron: String,
        time_zone: &'static str,
    },
    /// The dead jobs of the handler that has this id.
    Death {
        target: LitStr,
        discards: bool,
    },
}

/// The arguments of a handler's attribute, with defaults for those left out.
pub struct Options {
    pub trigger: Trigger,
    pub id: Option<LitStr>,
    pub aliases: Vec<LitStr>,
    pub queue: String,
    attempts: Option<u32>,
    pub backoff: Duration,
    /// Empty unless `backoff` was given as a list, which then starts with `backoff`.
    pub backoff_list: Vec<Duration>,
    pub timeout: Duration,
    pub ordered: bool,
    pub concurrency: Option<u32>,
    pub rate: Option<Rate>,
    pub tenant_concurrency: Option<u32>,
    pub tenant_rate: Option<Rate>,
    pub batch_size: u32,
    pub batch_wait: Duration,
    /// The first option that only a batch handler may have.
    pub batch_key: Option<Ident>,
    pub private: Private,
}

impl Options {
    pub fn on_events(input: ParseStream<'_>) -> Result<Self> {
        let mut options = Self::defaults(Trigger::Events(pattern::list(input)?));
        option::each(input, |key| options.set(key, input))?;
        Ok(options)
    }

    pub fn on_schedule(input: ParseStream<'_>) -> Result<Self> {
        let cron = schedule::cron(input)?;
        let mut options = Self::defaults(Trigger::Schedule { cron, time_zone: "UTC" });
        option::each(input, |key| match &mut options.trigger {
            Trigger::Schedule { time_zone, .. } if key == "tz" => {
                *time_zone = schedule::time_zone(key, input)?;
                Ok(())
            }
            _ if KNOWN_ON_SCHEDULE.iter().any(|known| key == known) => options.set(key, input),
            _ => Err(option::unknown(key, KNOWN_ON_SCHEDULE)),
        })?;
        Ok(options)
    }

    pub fn on_dead(input: ParseStream<'_>) -> Result<Self> {
        let target = reaction::target(input)?;
        let mut options = Self::defaults(Trigger::Death { target, discards: false });
        option::each(input, |key| match &mut options.trigger {
            Trigger::Death { discards, .. } if key == "discard" => {
                *discards = option::flag(input, key)?;
                Ok(())
            }
            _ if KNOWN.iter().any(|known| key == known) => options.set(key, input),
            _ => Err(option::unknown(key, &[&["discard"], KNOWN].concat())),
        })?;
        Ok(options)
    }

    /// Those of a process, whose events are given by its steps.
    pub fn of_process() -> Self {
        Self { ordered: true, ..Self::defaults(Trigger::Events(Vec::new())) }
    }

    pub fn attempts(&self) -> u32 {
        let listed = u32::try_from(self.backoff_list.len()).ok().filter(|&waits| waits > 0);
        self.attempts.or(listed.map(|waits| waits + 1)).unwrap_or(5)
    }

    fn defaults(trigger: Trigger) -> Self {
        Self {
            trigger,
            id: None,
            aliases: Vec::new(),
            queue: "default".into(),
            attempts: None,
            backoff: Duration::from_secs(5),
            backoff_list: Vec::new(),
            timeout: 5 * MINUTE,
            ordered: false,
            concurrency: None,
            rate: None,
            tenant_concurrency: None,
            tenant_rate: None,
            batch_size: 1000,
            batch_wait: Duration::ZERO,
            batch_key: None,
            private: Private::default(),
        }
    }

    pub fn set(&mut self, key: &Ident, input: ParseStream<'_>) -> Result<()> {
        let value = |example| Value { key, input, example };
        let name = key.to_string();
        match name.as_str() {
            "id" => self.id = Some(value(r#""billing.send_invoice""#).name(Name::Handler)?),
            "aliases" => self.aliases = value(r#"["old.id"]"#).names(Name::Handler)?,
            "queue" => self.queue = value(r#""emails""#).name(Name::Queue)?.value(),
            "attempts" => self.attempts = Some(value("5").count(10_000)?),
            "backoff" if value("").is_list() => {
                self.backoff_list = value(r#"["5s", "5m", "2h"]"#)
                    .durations(MAX_BACKOFF_LIST, Duration::ZERO..=MAX_LISTED_BACKOFF)?;
                self.backoff = self.backoff_list.first().copied().unwrap_or_default();
            }
            "backoff" => self.backoff = value(r#""5s""#).duration(Duration::ZERO..=HOUR)?,
            "timeout" => self.timeout = value(r#""30s""#).duration(MILLISECOND..=WEEK)?,
            "ordered" => self.ordered = option::flag(input, key)?,
            "concurrency" => self.concurrency = Some(value("4").count(1_000_000)?),
            "rate" => self.rate = Some(value(r#""100/s""#).rate(MILLISECOND..=WEEK)?),
            "tenant_concurrency" => self.tenant_concurrency = Some(value("2").count(1_000_000)?),
            "tenant_rate" => self.tenant_rate = Some(value(r#""10/s""#).rate(MILLISECOND..=WEEK)?),
            "batch_size" => self.batch_size = value("500").count(10_000)?,
            "batch_wait" => {
                self.batch_wait = value(r#""50ms""#).duration(Duration::ZERO..=MINUTE)?;
            }
            "crate" => self.private = Private::parse(key, input)?,
            _ => return Err(option::unknown(key, KNOWN)),
        }
        if name.starts_with("batch_") {
            self.batch_key.get_or_insert_with(|| key.clone());
        }
        Ok(())
    }
}
