//! A worker's plain settings, and their limits.

use std::ops::RangeInclusive;
use std::time::Duration;

use humantime::format_duration;

use crate::{Error, ErrorKind};

const HOUR: Duration = Duration::from_secs(3600);
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
const MAX_CONCURRENCY: usize = 10_000;
const MAX_NAME_BYTES: usize = 200;

/// The worker's `Builder` explains each of these.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Settings {
    pub service: String,
    /// `None` serves every queue.
    pub queues: Option<Vec<String>>,
    /// The ids of the handlers to record and run. `None` takes all that are linked.
    pub handlers: Option<Vec<String>>,
    /// The ids that this service takes from others.
    pub take_over: Vec<String>,
    pub concurrency: usize,
    pub lease: Duration,
    pub shutdown_grace: Duration,
    pub missing_grace: Duration,
    pub retention: Duration,
    pub migrate: bool,
    pub relay: bool,
    pub listen: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let binary = std::env::current_exe().unwrap_or_default();
        Self {
            service: binary.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            queues: None,
            handlers: None,
            take_over: Vec::new(),
            concurrency: 32,
            lease: Duration::from_secs(15),
            shutdown_grace: Duration::from_secs(25),
            missing_grace: Duration::from_secs(60),
            retention: 7 * 24 * HOUR,
            migrate: true,
            relay: true,
            listen: true,
        }
    }
}

impl Settings {
    pub(crate) fn serves(&self, queue: &str) -> bool {
        self.queues.as_ref().is_none_or(|queues| queues.iter().any(|served| served == queue))
    }

    /// An error that names the first setting which is out of range.
    pub fn check(&self) -> Result<(), Error> {
        check_name("service", &self.service)?;
        for queue in self.queues.iter().flatten() {
            check_name("queue", queue)?;
        }
        if !(1..=MAX_CONCURRENCY).contains(&self.concurrency) {
            let concurrency = self.concurrency;
            return Err(Error::new(
                ErrorKind::Settings,
                format!("concurrency must be 1 to {MAX_CONCURRENCY}, not {concurrency}"),
            ));
        }
        check_duration("lease", self.lease, Duration::from_millis(100)..=HOUR)?;
        check_duration("shutdown grace", self.shutdown_grace, Duration::ZERO..=CENTURY)?;
        check_duration("missing grace", self.missing_grace, Duration::ZERO..=CENTURY)?;
        check_duration("retention", self.retention, Duration::ZERO..=CENTURY)
    }
}

pub(crate) fn check_name(setting: &str, name: &str) -> Result<(), Error> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(Error::new(
            ErrorKind::Settings,
            format!(
                "a {setting} name must have 1 to {MAX_NAME_BYTES} bytes and no control character"
            ),
        ));
    }
    Ok(())
}

fn check_duration(
    setting: &str,
    value: Duration,
    range: RangeInclusive<Duration>,
) -> Result<(), Error> {
    if value < *range.start() {
        let least = format_duration(*range.start());
        Err(Error::new(
            ErrorKind::Settings,
            format!("the {setting} must be at least {least}, not {}", format_duration(value)),
        ))
    } else if value > *range.end() {
        let most = if *range.end() == CENTURY {
            "100 years".into()
        } else {
            format_duration(*range.end()).to_string()
        };
        Err(Error::new(
            ErrorKind::Settings,
            format!("the {setting} must be at most {most}, not {}", format_duration(value)),
        ))
    } else {
        Ok(())
    }
}
