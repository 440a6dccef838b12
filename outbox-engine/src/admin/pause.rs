//! Pausing and resuming.

use super::handlers::subscription_ids;
use super::tenants::check_tenant;
use super::{Admin, Result, invalid_input, not_found};
use crate::store::admin::AdminStore;

/// What to pause or resume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target(Scope);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Scope {
    Handler(String),
    Queue(String),
    /// For these handlers, or else for all.
    Tenant(String, Option<Vec<String>>),
}

impl Target {
    /// The handler with this id or alias.
    pub fn handler(id: impl Into<String>) -> Self {
        Self(Scope::Handler(id.into()))
    }

    /// Every handler on this queue, now or later.
    pub fn queue(name: impl Into<String>) -> Self {
        Self(Scope::Queue(name.into()))
    }

    /// The jobs of exactly this tenant at every handler, now or later.
    pub fn tenant(tenant: impl Into<String>) -> Self {
        Self(Scope::Tenant(tenant.into(), None))
    }

    /// The jobs of exactly this tenant at the handlers with these ids or aliases.
    pub fn tenant_at(
        tenant: impl Into<String>,
        handlers: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self(Scope::Tenant(tenant.into(), Some(handlers.into_iter().map(Into::into).collect())))
    }
}

/// What [`Admin::resume`] did.
#[derive(Clone, Debug)]
pub struct Resumed {
    still_paused: Vec<String>,
}

impl Resumed {
    /// The ids of the target's handlers that another pause still holds: their own, or their queue's.
    /// For a tenant, that is another pause of the tenant: for that handler, or for all.
    pub fn still_paused(&self) -> &[String] {
        &self.still_paused
    }
}

impl Admin {
    /// Stops every worker from claiming the target's jobs. Jobs are still made, and wait.
    ///
    /// A worker of the last release knows no tenants. While one is alive, pausing a tenant fails with
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput).
    pub async fn pause(&self, target: Target) -> Result<()> {
        let store = self.store().await?;
        match &target.0 {
            Scope::Handler(id) => {
                store.pause_handlers(&subscription_ids(&store, id).await?, true).await?;
            }
            Scope::Queue(name) => store.pause_queue(known_queue(&store, name).await?, true).await?,
            Scope::Tenant(tenant, handlers) => {
                check_tenant(tenant)?;
                let subscriptions = subscriptions_among(&store, handlers.as_deref()).await?;
                refuse_older_workers(&store).await?;
                store.pause_tenant(tenant, subscriptions.as_deref()).await?;
            }
        }
        Ok(())
    }

    /// Undoes [`pause`](Self::pause) of the same target.
    pub async fn resume(&self, target: Target) -> Result<Resumed> {
        let store = self.store().await?;
        let still_paused = match &target.0 {
            Scope::Handler(id) => {
                let subscriptions = subscription_ids(&store, id).await?;
                store.pause_handlers(&subscriptions, false).await?;
                store.paused_among(&subscriptions, None).await?
            }
            Scope::Queue(name) => {
                let name = known_queue(&store, name).await?;
                store.pause_queue(name, false).await?;
                store.paused_among(&[], Some(name)).await?
            }
            Scope::Tenant(tenant, handlers) => {
                check_tenant(tenant)?;
                let subscriptions = subscriptions_among(&store, handlers.as_deref()).await?;
                store.resume_tenant(tenant, subscriptions.as_deref()).await?
            }
        };
        Ok(Resumed { still_paused })
    }

    /// The names of the paused queues, in order.
    pub async fn paused_queues(&self) -> Result<Vec<String>> {
        Ok(self.store().await?.paused_queues().await?)
    }
}

/// `None` stands for all.
async fn subscriptions_among(
    store: &AdminStore,
    handlers: Option<&[String]>,
) -> Result<Option<Vec<i64>>> {
    let Some(handlers) = handlers else { return Ok(None) };
    if handlers.is_empty() {
        return Err(invalid_input("no handler is named; `Target::tenant` stands for all"));
    }
    let mut subscriptions = Vec::new();
    for handler in handlers {
        subscriptions.extend(subscription_ids(store, handler).await?);
    }
    Ok(Some(subscriptions))
}

async fn refuse_older_workers(store: &AdminStore) -> Result<()> {
    match store.workers().await?.iter().find(|worker| worker.is_older()) {
        Some(worker) => Err(invalid_input(format!(
            "nothing was paused: {}, is of an older release, which knows no tenants and would go on \
             running this one's jobs. Finish the rollout, or pause the whole handler",
            worker.whereabouts()
        ))),
        None => Ok(()),
    }
}

/// A paused queue stays known after its last handler has left, so that it can be resumed.
async fn known_queue<'n>(store: &AdminStore, name: &'n str) -> Result<&'n str> {
    let (name, queues) = (name.trim(), store.queues().await?);
    let is_named = |queue: &String| queue == name;
    if queues.iter().any(is_named) || store.paused_queues().await?.iter().any(is_named) {
        return Ok(name);
    }
    let queues = queues.join(", ");
    Err(not_found(format!("no handler is on the queue {name:?}; the queues are: {queues}")))
}
