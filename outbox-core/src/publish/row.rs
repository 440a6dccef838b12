//! Events checked against the limits and ready to be inserted.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::{PublishError, payload};
use crate::DomainEvent;

const MAX_KEY_BYTES: usize = 512;
/// Keeps every due time within the years that both databases can store.
const MAX_DELAY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub(super) struct Row {
    pub payload: String,
    pub ordering_key: Option<String>,
    pub dedupe_key: Option<String>,
}

impl Row {
    pub fn new<E: DomainEvent + Serialize>(event: &E) -> Result<Self, String> {
        let ordering_key = event.ordering_key();
        if let Some(key) = &ordering_key {
            check_key("ordering key", key)?;
        }
        Ok(Self { payload: payload::encode(event)?, ordering_key, dedupe_key: None })
    }

    pub fn with_dedupe_key(self, key: String) -> Result<Self, String> {
        check_key("dedupe key", &key)?;
        if key.is_empty() {
            return Err("the dedupe key is empty, which would drop every later event".into());
        }
        Ok(Self { dedupe_key: Some(key), ..self })
    }
}

fn check_key(what: &str, key: &str) -> Result<(), String> {
    if key.len() > MAX_KEY_BYTES {
        Err(format!("the {what} has {} bytes, over the limit of {MAX_KEY_BYTES}", key.len()))
    } else if key.contains('\0') {
        Err(format!("the {what} contains a NUL character"))
    } else {
        Ok(())
    }
}

/// When events become due.
#[derive(Clone, Copy)]
pub(super) enum Due {
    Now,
    After(Duration),
    At(SystemTime),
}

/// What the rows of one statement share.
pub(super) struct Envelope {
    pub event_type: &'static str,
    pub allow_unhandled: bool,
    pub due: Due,
}

impl Envelope {
    pub fn of<E: DomainEvent>() -> Self {
        Self { event_type: E::NAME, allow_unhandled: E::ALLOW_UNHANDLED, due: Due::Now }
    }

    pub fn refuse(&self, reason: String) -> PublishError {
        PublishError::Refused { event_type: self.event_type, reason }
    }

    /// Seconds from the database's present, and seconds from 1970. At most one is set.
    pub fn due_seconds(&self) -> Result<(Option<f64>, Option<f64>), PublishError> {
        let since = |time: SystemTime, earlier| time.duration_since(earlier).unwrap_or_default();
        let (ahead, seconds) = match self.due {
            Due::Now => return Ok((None, None)),
            Due::After(delay) => (delay, (Some(delay.as_secs_f64()), None)),
            Due::At(time) => (
                since(time, SystemTime::now()),
                (None, Some(since(time, SystemTime::UNIX_EPOCH).as_secs_f64())),
            ),
        };
        if ahead > MAX_DELAY {
            return Err(self.refuse("it would be due in more than 100 years".into()));
        }
        Ok(seconds)
    }
}
