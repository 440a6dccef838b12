//! Dead jobs.

use std::time::{Duration, SystemTime};

use super::bulk::{Selection, distinct};
use super::handlers::subscription_ids;
use super::tenants::check_tenant;
use super::{Admin, BulkAction, DeadJob, DeadJobCause, Page, Result, Review};
use crate::store::admin::{AdminStore, DeadAction, DeadJobFilter};

/// The dead jobs that pass every filter set on it. Made by [`Admin::dead_jobs`].
#[derive(Clone, Debug)]
#[must_use = "it only describes which jobs are meant"]
pub struct DeadJobs {
    admin: Admin,
    handler: Option<String>,
    filter: DeadJobFilter,
}

impl Admin {
    /// All dead jobs, to narrow down and then list, count, retry or discard.
    pub fn dead_jobs(&self) -> DeadJobs {
        DeadJobs { admin: self.clone(), handler: None, filter: DeadJobFilter::default() }
    }

    /// Runs the dead jobs with these ids again, with all their attempts. If one is not dead, it fails
    /// with [`NotFound`](crate::ErrorKind::NotFound) and changes nothing.
    pub fn retry_jobs(
        &self,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> BulkAction<'static> {
        BulkAction::new(self, DeadAction::Retry, Selection::JobIds(distinct(ids)))
    }

    /// Deletes the dead jobs with these ids for good. If one is not dead, it fails with
    /// [`NotFound`](crate::ErrorKind::NotFound) and changes nothing.
    pub fn discard_jobs(
        &self,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> BulkAction<'static> {
        BulkAction::new(self, DeadAction::Discard, Selection::JobIds(distinct(ids)))
    }
}

impl DeadJobs {
    /// Only those of the handler with this id or alias.
    pub fn handler(mut self, id: impl Into<String>) -> Self {
        self.handler = Some(id.into());
        self
    }

    /// Only those of exactly this tenant.
    pub fn tenant(mut self, tenant: impl Into<String>) -> Self {
        self.filter.tenant = Some(tenant.into());
        self
    }

    /// Only those whose error or cause has this text, in any case.
    pub fn error_contains(mut self, text: impl Into<String>) -> Self {
        self.filter.text = Some(text.into());
        self
    }

    /// Only those of exactly this [cause](DeadJobCause::cause).
    pub fn cause(mut self, cause: impl Into<String>) -> Self {
        self.filter.cause = Some(cause.into());
        self
    }

    /// Only those that died at most this long ago.
    pub fn since(mut self, age: Duration) -> Self {
        self.filter.since = Some(age);
        self
    }

    /// Only those that had died by this time of the database's clock, as a [`Review`] gives it.
    pub fn died_by(mut self, time: SystemTime) -> Self {
        self.filter.died_by = Some(time);
        self
    }

    /// How many there are and with which errors, to show before they are discarded.
    pub async fn review(&self) -> Result<Review> {
        let store = self.admin.store().await?;
        Ok(store.review_dead_jobs(&self.filter(&store).await?).await?)
    }

    /// A page of them, oldest first.
    pub async fn list(&self, page: Page) -> Result<Vec<DeadJob>> {
        let store = self.admin.store().await?;
        Ok(store.dead_jobs(&self.filter(&store).await?, page).await?)
    }

    /// How many there are.
    pub async fn count(&self) -> Result<u64> {
        let store = self.admin.store().await?;
        Ok(store.count_dead_jobs(&self.filter(&store).await?).await?)
    }

    /// What they died of, the commonest first.
    pub async fn causes(&self) -> Result<Vec<DeadJobCause>> {
        let store = self.admin.store().await?;
        Ok(store.causes(&self.filter(&store).await?).await?)
    }

    /// Runs them again, with all their attempts. The jobs of a retired handler are left alone,
    /// unless [`handler`](Self::handler) names it.
    pub fn retry(&self) -> BulkAction<'static> {
        BulkAction::new(&self.admin, DeadAction::Retry, Selection::Jobs(self.clone()))
    }

    /// Deletes them for good.
    pub fn discard(&self) -> BulkAction<'static> {
        BulkAction::new(&self.admin, DeadAction::Discard, Selection::Jobs(self.clone()))
    }

    pub(super) async fn filter(&self, store: &AdminStore) -> Result<DeadJobFilter> {
        self.filter.tenant.as_deref().map(check_tenant).transpose()?;
        let mut filter = self.filter.clone();
        if let Some(handler) = &self.handler {
            filter.subscriptions = subscription_ids(store, handler).await?;
        }
        Ok(filter)
    }
}
