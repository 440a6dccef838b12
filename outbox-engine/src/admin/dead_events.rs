//! Dead events: those that no handler takes.

use std::time::{Duration, SystemTime};

use super::bulk::{Selection, distinct};
use super::tenants::check_tenant;
use super::{Admin, BulkAction, DeadEvent, DeadEventType, Page, Result, Review, invalid_input};
use crate::store::admin::{DeadAction, DeadEventFilter};

/// The dead events that pass every filter set on it. Made by [`Admin::dead_events`].
#[derive(Clone, Debug)]
#[must_use = "it only describes which events are meant"]
pub struct DeadEvents {
    admin: Admin,
    filter: DeadEventFilter,
}

impl Admin {
    /// All events that no handler takes, to narrow down and then list, count, retry or discard.
    pub fn dead_events(&self) -> DeadEvents {
        DeadEvents { admin: self.clone(), filter: DeadEventFilter::default() }
    }

    /// Makes the dead events with these ids pending again. If one is not dead, it fails with
    /// [`NotFound`](crate::ErrorKind::NotFound) and changes nothing.
    pub fn retry_events(
        &self,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> BulkAction<'static> {
        BulkAction::new(self, DeadAction::Retry, Selection::EventIds(distinct(ids)))
    }

    /// Deletes the dead events with these ids for good. If one is not dead, it fails with
    /// [`NotFound`](crate::ErrorKind::NotFound) and changes nothing.
    pub fn discard_events(
        &self,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> BulkAction<'static> {
        BulkAction::new(self, DeadAction::Discard, Selection::EventIds(distinct(ids)))
    }
}

impl DeadEvents {
    /// Only those of exactly this type.
    pub fn event_type(mut self, name: impl Into<String>) -> Self {
        self.filter.event_type = Some(name.into());
        self
    }

    /// Only those of exactly this tenant.
    pub fn tenant(mut self, tenant: impl Into<String>) -> Self {
        self.filter.tenant = Some(tenant.into());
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

    /// How many there are and with which types, to show before they are discarded.
    pub async fn review(&self) -> Result<Review> {
        Ok(self.admin.store().await?.review_dead_events(self.filter()?).await?)
    }

    /// A page of them, by type and then oldest first.
    pub async fn list(&self, page: Page) -> Result<Vec<DeadEvent>> {
        Ok(self.admin.store().await?.dead_events(self.filter()?, page).await?)
    }

    /// How many there are.
    pub async fn count(&self) -> Result<u64> {
        Ok(self.admin.store().await?.count_dead_events(self.filter()?).await?)
    }

    /// How many there are of each type, the commonest first.
    pub async fn types(&self) -> Result<Vec<DeadEventType>> {
        Ok(self.admin.store().await?.dead_types(self.filter()?).await?)
    }

    /// Makes them pending again.
    pub fn retry(&self) -> BulkAction<'static> {
        BulkAction::new(&self.admin, DeadAction::Retry, Selection::Events(self.clone()))
    }

    /// Deletes them for good.
    pub fn discard(&self) -> BulkAction<'static> {
        BulkAction::new(&self.admin, DeadAction::Discard, Selection::Events(self.clone()))
    }

    pub(super) fn filter(&self) -> Result<&DeadEventFilter> {
        self.filter.tenant.as_deref().map(check_tenant).transpose()?;
        match &self.filter.event_type {
            Some(name) if name.contains('\0') => {
                Err(invalid_input(format!("{name:?} is not an event type: it holds NUL")))
            }
            _ => Ok(&self.filter),
        }
    }
}
