//! What a worker tells of itself: logs, metrics, traces and health.

pub(crate) mod backoff;
pub(crate) mod deaths;
pub(crate) mod health;
pub(crate) mod job_log;
#[cfg(feature = "metrics")]
pub(crate) mod metrics;
pub(crate) mod throttle;
#[cfg(feature = "opentelemetry")]
mod trace;
