//! From what a program asks for to a [`Plan`]: checks, the migration, and recording the handlers.

mod checks;

use std::collections::HashMap;
use std::sync::Arc;

use outbox_core::engine_api::{AnyPool, BoxedMiddleware, States, registered};

use crate::admin::{announce_location, migrate, require_schema};
use crate::connect::{DynSink, Sink, SinkOptions, Source};
use crate::executor::Dependencies;
use crate::executor::handler::{Code, Handler};
use crate::observe::health::HealthState;
use crate::plan::{Plan, Sources, announce_release};
use crate::queue::subscription::{HandlerSpec, Subscription};
use crate::settings::{Settings, check_name};
use crate::store::Store;
use crate::store::leases::Registration;
use crate::wakeup::transport::RedisAddress;
use crate::{Error, ErrorKind};

/// All that a worker is made from.
pub struct Config {
    /// The database.
    pub pool: AnyPool,
    /// The plain settings.
    pub settings: Settings,
    /// The values for handlers that take `State<T>`.
    pub states: States,
    /// The outermost first.
    pub middleware: Vec<BoxedMiddleware>,
    /// The Redis for offers. It is no part of the settings, as those are printed.
    pub redis_url: Option<String>,
    /// It exists from the start, so that a probe can say "starting".
    pub health: Arc<HealthState>,
    sinks: Vec<(SinkOptions, Arc<dyn DynSink>)>,
    sources: Sources,
}

/// An error unless this program has handlers, and no two of them share a name.
pub fn check_linked_handlers() -> Result<(), Error> {
    let linked = linked_handlers();
    checks::any_linked(&linked)?;
    checks::distinct_names(&linked)
}

fn linked_handlers() -> Vec<Handler> {
    registered().into_iter().map(Handler::of_function).collect()
}

impl Config {
    /// With the default settings, and the pool as its only state.
    pub fn new(pool: AnyPool) -> Self {
        let mut states = States::default();
        match pool.clone() {
            #[cfg(feature = "postgres")]
            AnyPool::Postgres(pool) => states.insert(pool),
            #[cfg(feature = "sqlite")]
            AnyPool::Sqlite(pool) => states.insert(pool),
        }
        let (settings, middleware, redis_url, health, sinks, sources) = Default::default();
        Self { pool, settings, states, middleware, redis_url, health, sinks, sources }
    }

    /// Subscribes a sink.
    pub fn add_sink(&mut self, options: SinkOptions, sink: impl Sink) {
        self.sinks.push((options, Arc::new(sink)));
    }

    /// Adds a source.
    pub fn add_source(&mut self, name: String, source: impl Source) {
        self.sources.get_mut().push((name, Box::new(source)));
    }

    /// Migrates and records the handlers, as [`prepare`](Self::prepare) does, but for no worker.
    /// Returns how many handlers there are.
    pub async fn record(&self) -> Result<usize, Error> {
        self.settings.check()?;
        let (handlers, _) = self.handlers(linked_handlers())?;
        self.record_handlers(&Store::patient(&self.pool), &handlers).await?;
        Ok(handlers.len())
    }

    /// Checks everything, migrates if so set, and records the handlers.
    pub async fn prepare(self) -> Result<Plan, Error> {
        let linked = linked_handlers();
        if self.settings.handlers.is_none()
            && self.sinks.is_empty()
            && self.sources.lock().is_empty()
        {
            checks::any_linked(&linked)?;
        }
        self.prepare_serving(linked, None).await
    }

    /// The same for a test, which may have no handlers. It records all, and runs only those `chosen`.
    #[cfg(feature = "testing")]
    pub(crate) async fn prepare_test(self, chosen: Option<&[String]>) -> Result<Plan, Error> {
        let linked = linked_handlers();
        checks::known_ids(chosen.unwrap_or_default(), &linked, "test")?;
        self.prepare_serving(linked, chosen).await
    }

    async fn prepare_serving(
        self,
        linked: Vec<Handler>,
        chosen: Option<&[String]>,
    ) -> Result<Plan, Error> {
        self.settings.check()?;
        self.check_sources()?;
        let (handlers, left_to_others) = self.handlers(linked)?;
        let serves = |handler: &HandlerSpec| {
            let is_chosen = chosen.is_none_or(|ids| ids.contains(&handler.id));
            handler.sink.is_some() || is_chosen && self.settings.serves(&handler.queue)
        };
        for handler in handlers.iter().filter(|handler| serves(&handler.spec)) {
            checks::needs(handler, &self.states, self.pool.kind())?;
        }
        let store = Store::patient(&self.pool);
        let redis =
            self.redis_url.as_deref().map(|url| RedisAddress::parse(url, &store)).transpose()?;

        let subscriptions = self.record_handlers(&store, &handlers).await?;
        let newer = subscriptions.iter().filter(|own| own.handler.needs_protocol() > 1);
        let newer: Vec<i64> = newer.map(|own| own.id).collect();
        if !newer.is_empty() {
            // Where no older worker is alive, this spares the jobs from being held at all.
            announce_release(store.maintenance.release_routes(&newer).await?);
        }
        let transport = match redis {
            Some(redis) => Some(redis.open().await?),
            None => None,
        };
        let code: HashMap<&str, &Code> =
            handlers.iter().map(|handler| (&*handler.spec.id, &handler.code)).collect();
        let served = subscriptions.iter().filter(|own| serves(&own.handler));
        let served = served.map(|own| (own.clone(), code[&*own.handler.id].clone())).collect();
        let registration = Registration {
            service: self.settings.service.clone(),
            relays: self.settings.relay,
            uses_redis: transport.is_some(),
            subscriptions: subscriptions
                .iter()
                .map(|own| (own.clone(), serves(&own.handler)))
                .collect(),
        };
        let Self { pool, settings, states, middleware, health, sources, .. } = self;
        let dependencies = Dependencies { states, middleware };
        Ok(Plan {
            pool,
            settings,
            dependencies,
            registration,
            served,
            left_to_others,
            sources,
            transport,
            health,
        })
    }

    /// The handlers and sinks to record, and the ids of the linked handlers that are left out.
    fn handlers(&self, mut linked: Vec<Handler>) -> Result<(Vec<Handler>, Vec<String>), Error> {
        let mut left_out = Vec::new();
        if let Some(chosen) = &self.settings.handlers {
            checks::known_ids(chosen, &linked, "program")?;
            let unchosen = linked.extract_if(.., |handler| !chosen.contains(&handler.spec.id));
            left_out.extend(unchosen.map(|handler| handler.spec.id.clone()));
        }
        for (options, sink) in &self.sinks {
            linked.push(Handler {
                spec: Arc::new(options.spec()?),
                code: Code::Sink(Arc::clone(sink)),
            });
        }
        checks::distinct_names(&linked)?;
        checks::taken_over_ids(&self.settings.take_over, &linked)?;
        Ok((linked, left_out))
    }

    fn check_sources(&self) -> Result<(), Error> {
        let sources = self.sources.lock();
        for (place, (name, _)) in sources.iter().enumerate() {
            check_name("source", name)?;
            // The name and a colon begin each dedupe key, which must not match another source's.
            if name.contains(':') || sources[..place].iter().any(|(earlier, _)| earlier == name) {
                let message = format!(
                    "each source needs a name of its own without a colon, and {name:?} is none"
                );
                return Err(Error::new(ErrorKind::Settings, message));
            }
        }
        Ok(())
    }

    async fn record_handlers(
        &self,
        store: &Store,
        handlers: &[Handler],
    ) -> Result<Vec<Subscription>, Error> {
        let Settings { service, queues, take_over, .. } = &self.settings;
        if self.settings.migrate {
            migrate(&self.pool).await?;
        }
        require_schema(&store.admin, &self.pool).await?;
        announce_location(&store.admin).await?;
        if let Some(served) = queues {
            checks::known_queues(served, handlers, store.admin.queues().await?)?;
        }
        if handlers.is_empty() {
            return Ok(Vec::new());
        }
        let specs: Vec<_> = handlers.iter().map(|handler| Arc::clone(&handler.spec)).collect();
        store.registry.record(service, &specs, take_over).await?.map_err(checks::explain)
    }
}
