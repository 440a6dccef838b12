//! Migrating, and recording a program's handlers as subscriptions.

use std::collections::HashMap;
use std::sync::Arc;

use outbox_core::engine_api::AnyPool;

use super::{checks, linked_handlers, reactions};
use crate::Error;
use crate::admin::{announce_location, migrate, require_schema};
use crate::executor::handler::Handler;
use crate::plan::{Recorded, announce_release};
use crate::queue::subscription::Subscription;
use crate::settings::Settings;
use crate::store::Store;
use crate::store::leases::Registration;
use crate::wakeup::transport::RedisAddress;

/// A worker keeps it, for when the outbox loses its record.
pub(super) struct Recorder {
    pub pool: AnyPool,
    pub settings: Settings,
    pub redis_url: Option<String>,
    pub handlers: Vec<Handler>,
    /// In a test, the ids of the only handlers to run.
    pub chosen: Option<Vec<String>>,
}

impl Recorder {
    /// Whether the worker runs this handler's jobs.
    pub fn serves(&self, handler: &Handler) -> bool {
        handler.spec.sink.is_some()
            || self.is_chosen(handler) && self.settings.serves(&handler.spec.queue)
    }

    fn is_chosen(&self, handler: &Handler) -> bool {
        self.chosen.as_ref().is_none_or(|ids| ids.iter().any(|id| handler.spec.is_chosen_by(id)))
    }

    /// A test may leave out a reaction whose target it does not link.
    async fn check_reactions(&self, store: &Store) -> Result<(), Error> {
        let is_checked = |own: &&Handler| own.spec.reaction.is_some() && self.is_chosen(own);
        let checked: Vec<&Handler> = self.handlers.iter().filter(is_checked).collect();
        if checked.is_empty() {
            return Ok(());
        }
        let sinks = self.handlers.iter().filter(|own| own.spec.sink.is_some()).cloned();
        let linked = Vec::from_iter(linked_handlers().into_iter().chain(sinks).map(|own| own.spec));
        let recorded = store.registry.names().await?;
        checked.iter().try_for_each(|own| reactions::check(&own.spec, &linked, &recorded))
    }

    pub async fn record_handlers(&self, store: &Store) -> Result<Vec<Subscription>, Error> {
        let Settings { service, queues, take_over, .. } = &self.settings;
        if self.settings.migrate {
            migrate(&self.pool).await?;
        }
        require_schema(&store.admin, &self.pool).await?;
        announce_location(&store.admin).await?;
        if let Some(served) = queues {
            checks::known_queues(served, &self.handlers, store.admin.queues().await?)?;
        }
        if self.handlers.is_empty() {
            return Ok(Vec::new());
        }
        self.check_reactions(store).await?;
        let specs: Vec<_> = self.handlers.iter().map(|handler| Arc::clone(&handler.spec)).collect();
        store.registry.record(service, &specs, take_over).await?.map_err(checks::explain)
    }

    pub async fn record_worker(self: Arc<Self>) -> Result<Recorded, Error> {
        let store = Store::patient(&self.pool);
        let redis =
            self.redis_url.as_deref().map(|url| RedisAddress::parse(url, &store)).transpose()?;

        let subscriptions = self.record_handlers(&store).await?;
        let newer = subscriptions.iter().filter(|own| own.handler.needs_protocol() > 1);
        let newer: Vec<i64> = newer.map(|own| own.id).collect();
        if !newer.is_empty() {
            // Where no older worker is alive, this spares the jobs from being held at all.
            announce_release(store.maintenance.release_routes(&newer).await?);
            for held in store.maintenance.held_handlers(&newer).await? {
                announce_release(store.maintenance.release_handler(held).await?);
            }
        }
        let transport = match redis {
            Some(redis) => Some(redis.open().await?),
            None => None,
        };
        let handlers: HashMap<&str, &Handler> =
            self.handlers.iter().map(|handler| (&*handler.spec.id, handler)).collect();
        let handler_of = |own: &Subscription| handlers[&*own.handler.id];
        let served = subscriptions.iter().filter(|own| self.serves(handler_of(own)));
        let served = served.map(|own| (own.clone(), handler_of(own).code.clone())).collect();
        let registration = Registration {
            service: self.settings.service.clone(),
            relays: self.settings.relay,
            uses_redis: transport.is_some(),
            subscriptions: (subscriptions.iter())
                .map(|own| (own.clone(), self.serves(handler_of(own))))
                .collect(),
        };
        Ok(Recorded { registration, served, transport })
    }
}
