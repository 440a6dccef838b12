//! Events checked against the limits and ready to be inserted.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::windows::Windows;
use super::{PublishError, payload};
use crate::handler::running;
use crate::lineage::Lineage;
use crate::{DomainEvent, Priority};

pub(super) const MAX_KEY_BYTES: usize = 512;
const MAX_HEADER_BYTES: usize = 8 << 10;
/// Keeps every due time within the years that both databases can store.
pub(super) const MAX_DELAY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub(super) struct Row {
    pub payload: String,
    pub ordering_key: Option<String>,
    pub dedupe_key: Option<String>,
    pub debounce_key: Option<String>,
    /// What the event's `#[domain_event(tenant)]` field names. Never empty.
    own_tenant: Option<String>,
}

impl Row {
    pub fn of_payload(payload: String) -> Self {
        Self { payload, ordering_key: None, dedupe_key: None, debounce_key: None, own_tenant: None }
    }

    pub fn new<E: DomainEvent + Serialize>(event: &E) -> Result<Self, String> {
        let ordering_key = event.ordering_key();
        if let Some(key) = &ordering_key {
            check_key("ordering key", key)?;
        }
        let own_tenant = E::tenant_field(event).filter(|tenant| !tenant.is_empty());
        Ok(Self { ordering_key, own_tenant, ..Self::of_payload(payload::encode(event)?) })
    }

    pub fn with_ordering_key(self, key: String) -> Result<Self, String> {
        check_key("key", &key)?;
        Ok(Self { ordering_key: Some(key), ..self })
    }

    pub fn with_dedupe_key(self, key: String) -> Result<Self, String> {
        check_key("dedupe key", &key)?;
        if key.is_empty() {
            return Err("the dedupe key is empty, which would drop every later event".into());
        }
        Ok(Self { dedupe_key: Some(key), ..self })
    }

    pub fn with_debounce_key(self, key: String) -> Result<Self, String> {
        check_key("debounce key", &key)?;
        if key.is_empty() {
            return Err("the debounce key is empty: name what the burst is about".into());
        }
        Ok(Self { debounce_key: Some(key), ..self })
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
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Due {
    Now,
    After(Duration),
    At(SystemTime),
}

/// What the rows of one statement share.
pub(super) struct Envelope {
    pub event_type: Cow<'static, str>,
    pub allow_unhandled: bool,
    pub version: i32,
    pub due: Due,
    pub lineage: Lineage,
    /// What `.tenant()` was given. The inherited one is in the lineage.
    pub tenant: Option<String>,
    pub priority: Priority,
    pub windows: Windows,
}

impl Envelope {
    pub fn of<E: DomainEvent>() -> Self {
        let version = i32::try_from(E::VERSION).unwrap_or(i32::MAX);
        Self { allow_unhandled: E::ALLOW_UNHANDLED, version, ..Self::named(E::NAME.into()) }
    }

    pub fn named(event_type: Cow<'static, str>) -> Self {
        let lineage = running::emit(event_type.clone());
        #[cfg(feature = "opentelemetry")]
        let lineage = crate::trace::with_current_context(lineage);
        Self { lineage, ..Self::bare(event_type) }
    }

    /// Inherits no lineage, and is not recorded as something that the running handler publishes.
    pub fn bare(event_type: Cow<'static, str>) -> Self {
        Self {
            event_type,
            allow_unhandled: false,
            version: 1,
            due: Due::Now,
            lineage: Lineage::default(),
            tenant: None,
            priority: Priority::Normal,
            windows: Windows::default(),
        }
    }

    /// The tenant to store: the event's own, else the one given, else the inherited one.
    pub fn tenant_of<'a>(&'a self, row: &'a Row) -> Option<&'a str> {
        let tenant = row.own_tenant.as_ref().or(self.tenant.as_ref());
        tenant.or(self.lineage.tenant.as_ref()).map(String::as_str).filter(|name| !name.is_empty())
    }

    /// Whether the rows need a column that the first schema lacks. The others go without those
    /// columns, so that they can be published before the migration.
    pub fn is_extended(&self, rows: &[Row]) -> bool {
        self.priority != Priority::Normal
            || self.windows != Windows::default()
            || rows.iter().any(|row| self.tenant_of(row).is_some())
    }

    /// Refuses options that are past their limits, or contradict each other or a row.
    pub fn check(&self, rows: &[Row]) -> Result<(), PublishError> {
        for (index, row) in rows.iter().enumerate() {
            self.check_tenant(row).map_err(|reason| match rows.len() {
                1 => self.refuse(reason),
                _ => self.refuse(format!("at index {index}: {reason}")),
            })?;
        }
        self.windows.check(self.due, rows).map_err(|reason| self.refuse(reason))
    }

    fn check_tenant(&self, row: &Row) -> Result<(), String> {
        check_key("tenant", self.tenant_of(row).unwrap_or_default())?;
        match (&row.own_tenant, &self.tenant) {
            (Some(own), Some(given)) if own != given => Err(format!(
                "its `#[domain_event(tenant)]` field names the tenant {own:?}, and `.tenant()` \
                 another: leave out `.tenant()`"
            )),
            _ => Ok(()),
        }
    }

    /// The correlation id, and the headers as JSON.
    pub fn stored_lineage(&self) -> Result<(Option<&str>, Option<String>), PublishError> {
        let correlation_id = self.lineage.correlation_id.as_deref().filter(|id| !id.is_empty());
        check_key("correlation id", correlation_id.unwrap_or_default())
            .map_err(|reason| self.refuse(reason))?;
        if self.lineage.headers.is_empty() {
            return Ok((correlation_id, None));
        }
        let headers = serde_json::json!(self.lineage.headers).to_string();
        if headers.len() > MAX_HEADER_BYTES {
            let bytes = headers.len();
            return Err(
                self.refuse(format!("the headers have {bytes} bytes, over the limit of 8 KiB"))
            );
        }
        Ok((correlation_id, Some(headers)))
    }

    pub fn refuse(&self, reason: String) -> PublishError {
        PublishError::Refused { event_type: self.event_type.to_string(), reason }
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
