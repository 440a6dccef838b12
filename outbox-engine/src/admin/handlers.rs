//! Listing handlers, looking at one, and retiring one.

use std::time::Duration;

use super::bulk::Selection;
use super::{
    ActivityMinute, Admin, BulkAction, HandlerDetails, HandlerInfo, OpenJob, Page, Result,
    not_found,
};
use crate::store::admin::{AdminStore, DeadAction, HandlerSubscription};

/// A handler that gets no more jobs. Made by [`Admin::retire`].
#[derive(Debug)]
pub struct Retired {
    admin: Admin,
    subscriptions: Vec<i64>,
    jobs: u64,
}

impl Admin {
    /// Every recorded handler, and each retired one that still has jobs, by id.
    pub async fn handlers(&self) -> Result<Vec<HandlerInfo>> {
        Ok(self.store().await?.handlers().await?)
    }

    /// The handler with this id or alias, with its options and its last hour's work.
    pub async fn handler(&self, id: &str) -> Result<HandlerDetails> {
        let store = self.store().await?;
        let details = store.handler_details(&subscription_ids(&store, id).await?).await?;
        details.ok_or_else(|| not_found(format!("the handler {id:?} is retired, and has no jobs")))
    }

    /// As [`activity`](Self::activity), for one handler. The lag is the longest wait of a job that was claimed.
    pub async fn handler_activity(
        &self,
        id: &str,
        period: Duration,
    ) -> Result<Vec<ActivityMinute>> {
        let (store, minutes) = (self.store().await?, super::status::minutes(period));
        Ok(store.handler_activity(&subscription_ids(&store, id).await?, minutes).await?)
    }

    /// A page of a handler's open jobs that have not failed, in the order in which they were made.
    pub async fn waiting_jobs(&self, handler: &str, page: Page) -> Result<Vec<OpenJob>> {
        let store = self.store().await?;
        Ok(store.open_jobs(&subscription_ids(&store, handler).await?, false, page).await?)
    }

    /// A page of a handler's jobs that have failed, and will run again.
    pub async fn retrying_jobs(&self, handler: &str, page: Page) -> Result<Vec<OpenJob>> {
        let store = self.store().await?;
        Ok(store.open_jobs(&subscription_ids(&store, handler).await?, true, page).await?)
    }

    /// Ends the subscription of the handler with this id or alias, and keeps its jobs. It is safe to
    /// repeat. A worker that starts with the handler subscribes it again.
    pub async fn retire(&self, handler: &str) -> Result<Retired> {
        let store = self.store().await?;
        let subscriptions = subscription_ids(&store, handler).await?;
        for &subscription in &subscriptions {
            store.retire(subscription).await?;
        }
        // Counted now that no more can be made.
        let retired = subscriptions_of(&store, handler).await?;
        if let Some(workers @ 1..) = retired.iter().map(|found| found.workers).max() {
            tracing::warn!(
                workers,
                "workers still have the retired handler: it gets no events until one of them restarts"
            );
        }
        let jobs = retired.iter().map(|found| found.jobs).sum();
        Ok(Retired { admin: self.clone(), subscriptions, jobs })
    }
}

impl Retired {
    /// How many open and dead jobs it had left.
    pub fn jobs(&self) -> u64 {
        self.jobs
    }

    /// Deletes its jobs for good, except those that are running.
    pub fn discard_jobs(&self) -> BulkAction<'static> {
        let selection = Selection::AllJobsOf(self.subscriptions.clone());
        BulkAction::new(&self.admin, DeadAction::Discard, selection)
    }
}

/// The subscriptions that a handler's id or alias stands for: at least one.
pub(super) async fn subscriptions_of(
    store: &AdminStore,
    handler: &str,
) -> Result<Vec<HandlerSubscription>> {
    at_least_one(handler, store.subscriptions_of(handler.trim())).await
}

pub(super) async fn subscription_ids(store: &AdminStore, handler: &str) -> Result<Vec<i64>> {
    at_least_one(handler, store.subscription_ids(handler.trim())).await
}

async fn at_least_one<T>(
    handler: &str,
    query: impl Future<Output = crate::store::Result<Vec<T>>>,
) -> Result<Vec<T>> {
    // No id holds NUL, and Postgres would fail the statement.
    let found = if handler.contains('\0') { Vec::new() } else { query.await? };
    if found.is_empty() {
        return Err(not_found(format!("no handler has the id {handler:?}; `handlers` lists them")));
    }
    Ok(found)
}
