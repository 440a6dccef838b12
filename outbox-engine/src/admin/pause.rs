//! Pausing and resuming.

use super::handlers::subscription_ids;
use super::{Admin, Result, not_found};
use crate::store::admin::AdminStore;

/// What to pause or resume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target(Scope);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Scope {
    Handler(String),
    Queue(String),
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
}

/// What [`Admin::resume`] did.
#[derive(Clone, Debug)]
pub struct Resumed {
    still_paused: Vec<String>,
}

impl Resumed {
    /// The ids of the target's handlers that another pause still holds: their own, or their queue's.
    pub fn still_paused(&self) -> &[String] {
        &self.still_paused
    }
}

impl Admin {
    /// Stops every worker from claiming the target's jobs. Jobs are still made, and wait.
    pub async fn pause(&self, target: Target) -> Result<()> {
        let store = self.store().await?;
        match &target.0 {
            Scope::Handler(id) => {
                store.pause_handlers(&subscription_ids(&store, id).await?, true).await?;
            }
            Scope::Queue(name) => store.pause_queue(known_queue(&store, name).await?, true).await?,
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
        };
        Ok(Resumed { still_paused })
    }

    /// The names of the paused queues, in order.
    pub async fn paused_queues(&self) -> Result<Vec<String>> {
        Ok(self.store().await?.paused_queues().await?)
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
