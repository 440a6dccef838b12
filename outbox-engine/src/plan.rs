//! A worker that has been checked and recorded, and is ready to run.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use outbox_core::engine_api::AnyPool;
use parking_lot::Mutex;

use crate::Error;
use crate::connect::DynSource;
use crate::executor::handler::Code;
use crate::executor::{Dependencies, Executor};
use crate::observe::health::HealthState;
use crate::queue::PROTOCOL;
use crate::queue::subscription::{Subscription, Takes};
use crate::settings::Settings;
use crate::store::Store;
use crate::store::leases::Registration;
use crate::store::maintenance::Released;
use crate::store::roles::Detail;
use crate::wakeup::transport::Transport;

/// Each with its name. The mutex only makes them `Sync`.
pub(crate) type Sources = Mutex<Vec<(String, Box<dyn DynSource>)>>;

/// A worker that has been checked and recorded, and is ready to run.
pub struct Plan {
    pub(crate) pool: AnyPool,
    pub(crate) settings: Settings,
    pub(crate) dependencies: Dependencies,
    pub(crate) recorded: Recorded,
    /// Migrates and records the handlers again, for when the outbox has lost them.
    pub(crate) record: Box<dyn Fn() -> BoxFuture<'static, Result<Recorded, Error>> + Send + Sync>,
    /// Where to listen, if not through `pool`.
    pub(crate) listen_pool: Option<AnyPool>,
    /// The ids of the handlers that this program has, and was told to leave to other processes.
    pub(crate) left_to_others: Vec<String>,
    pub(crate) sources: Sources,
    pub(crate) health: Arc<HealthState>,
}

/// What follows from the outbox's record of a program's handlers.
pub(crate) struct Recorded {
    pub registration: Registration,
    /// The subscriptions whose jobs it runs.
    pub served: Vec<(Subscription, Code)>,
    pub transport: Option<Box<dyn Transport>>,
}

impl Plan {
    /// Its settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Whether it is live and ready, for as long as it runs.
    pub fn health(&self) -> &Arc<HealthState> {
        &self.health
    }

    pub(crate) fn executor(&self, store: &Store) -> Executor {
        let transactions = Arc::clone(&store.transactions);
        Executor::new(
            &self.recorded.served,
            self.dependencies.clone(),
            transactions,
            store.reactions.clone(),
            store.instances.clone(),
            self.settings.lease,
            &self.health,
        )
    }

    /// Only a worker whose code can see a raw event pays for reading one. A process needs the key.
    pub(crate) fn detail(&self) -> Detail {
        let sees_raw = self.recorded.served.iter().any(|(Subscription { handler, .. }, _)| {
            handler.process.is_some()
                || handler.takes.iter().any(|takes| takes.version == Takes::ANY_VERSION)
        });
        if sees_raw || !self.dependencies.middleware.is_empty() {
            Detail::Raw
        } else {
            Detail::Typed
        }
    }
}

/// Logs it if a release has shut out the older workers. Returns how many things it changed.
pub(crate) fn announce_release(released: Released) -> u64 {
    if released.raised_protocol {
        tracing::warn!(
            "a handler needs protocol {PROTOCOL} and no older worker is alive, so older ones are refused from now on"
        );
    }
    released.changes
}
