//! Giving a handler the kept events again.

use std::fmt;
use std::time::Duration;

use super::handlers::subscriptions_of;
use super::{Admin, BackfillReport, Pending, Result, invalid_input};
use crate::Error;

/// Backfills a handler when awaited. Made by [`Admin::backfill`].
#[must_use = "it does nothing until it is awaited"]
pub struct Backfill<'a> {
    admin: Admin,
    handler: String,
    since: Duration,
    dry_run: bool,
    on_progress: Box<dyn FnMut(&BackfillReport) + Send + 'a>,
}

impl Admin {
    /// Gives the handler with this id or alias a job for each kept event of its types that was relayed
    /// at most `since` ago. It ends when the jobs are made, not when they are done.
    ///
    /// It commits a step at a time. If it fails or is dropped, the same call within a day resumes it.
    /// A backfill of the same handler with another `since` takes its place, and this one then fails.
    pub fn backfill(&self, handler: impl Into<String>, since: Duration) -> Backfill<'static> {
        let (admin, handler) = (self.clone(), handler.into());
        Backfill { admin, handler, since, dry_run: false, on_progress: Box::new(|_| {}) }
    }
}

impl Backfill<'_> {
    /// Whether to only count, and change nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Calls `report` once before the first step, and then after each.
    pub fn on_progress<'p>(self, report: impl FnMut(&BackfillReport) + Send + 'p) -> Backfill<'p> {
        let Self { admin, handler, since, dry_run, .. } = self;
        Backfill { admin, handler, since, dry_run, on_progress: Box::new(report) }
    }

    async fn run(self) -> Result<BackfillReport> {
        let Self { admin, handler, since, dry_run, mut on_progress } = self;
        let store = admin.store().await?;
        let subscriptions = subscriptions_of(&store, &handler).await?;
        let routed = subscriptions.iter().find(|found| found.routes > 0).ok_or_else(|| {
            invalid_input(format!(
                "handler {handler:?} takes no events: it is retired, takes dead jobs, or runs on a schedule"
            ))
        })?;
        let stopped = |error| {
            Error::from(error).map_message(|cause| {
                format!("the backfill stopped; run it again to resume: {cause}")
            })
        };
        let mut backfill = store.begin_backfill(routed, since, dry_run).await?;
        on_progress(&backfill.report);
        while store.continue_backfill(&mut backfill).await.map_err(stopped)? {
            on_progress(&backfill.report);
        }
        if backfill.replaced {
            let message = "another backfill of this handler began, and took this one's place";
            return Err(invalid_input(message));
        }
        Ok(backfill.report)
    }
}

impl<'a> IntoFuture for Backfill<'a> {
    type Output = Result<BackfillReport>;
    type IntoFuture = Pending<'a, BackfillReport>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl fmt::Debug for Backfill<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Backfill")
            .field("handler", &self.handler)
            .field("since", &self.since)
            .field("dry_run", &self.dry_run)
            .finish_non_exhaustive()
    }
}
