//! Counts, workers and recent activity.

use std::time::Duration;

use super::{ActivityMinute, Admin, Emission, Pending, Result, Status, WorkerInfo};
use crate::store::admin::Precision;

/// Reads the outbox's [`Status`] when awaited. Made by [`Admin::status`].
#[derive(Debug)]
#[must_use = "it does nothing until it is awaited"]
pub struct StatusQuery {
    admin: Admin,
    precision: Precision,
}

impl Admin {
    /// Counts events and jobs, and lists the handlers and workers, all as of one moment.
    pub fn status(&self) -> StatusQuery {
        StatusQuery { admin: self.clone(), precision: Precision::Quick }
    }

    /// The workers and relays whose lease is good, by service, host and process id.
    pub async fn workers(&self) -> Result<Vec<WorkerInfo>> {
        Ok(self.store().await?.workers().await?)
    }

    /// The minutes of the last `period` in which anything happened, oldest first. Workers report
    /// every ten seconds, and their reports are kept for a day.
    pub async fn activity(&self, period: Duration) -> Result<Vec<ActivityMinute>> {
        let mut activity = self.store().await?.activity(minutes(period)).await?;
        activity.sort_by_key(|minute| std::cmp::Reverse(minute.minutes_ago()));
        Ok(activity)
    }

    /// The event types that each handler was seen to publish in the last 30 days.
    pub async fn emissions(&self) -> Result<Vec<Emission>> {
        Ok(self.store().await?.emissions().await?)
    }
}

pub(super) fn minutes(period: Duration) -> i64 {
    i64::try_from(period.as_secs().div_ceil(60)).unwrap_or(i64::MAX)
}

impl StatusQuery {
    /// Whether to count every event. By default, the counts of over a million come from a sample.
    pub fn exact(self, exact: bool) -> Self {
        Self { precision: if exact { Precision::Exact } else { Precision::Quick }, ..self }
    }
}

impl IntoFuture for StatusQuery {
    type Output = Result<Status>;
    type IntoFuture = Pending<'static, Status>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { Ok(self.admin.store().await?.status(self.precision).await?) })
    }
}
