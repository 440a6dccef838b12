use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use outbox_core::__private::{AnyPool, BoxedMiddleware, Handler, States, registered};
use outbox_core::Middleware;

use crate::provisions::Provisions;
use crate::runtime::{Plan, Vitals};
use crate::settings::Settings;
use crate::store::admin::AdminStore;
use crate::store::{Enrolment, Store, Subscription};
use crate::{Error, ErrorKind, Worker, admin, checks, transport};

/// Sets up a [`Worker`]. Made by [`Worker::builder`].
#[must_use = "a builder does nothing until `build` is awaited"]
pub struct Builder {
    pub(crate) pool: AnyPool,
    pub(crate) provisions: Provisions,
    pub(crate) settings: Settings,
    pub(crate) redis_url: Option<String>,
    #[cfg(feature = "bullmq")]
    bullmq: Option<crate::BullMq>,
    pub(crate) vitals: Arc<Vitals>,
}

impl Builder {
    pub(crate) fn new(pool: AnyPool) -> Self {
        let mut states = States::default();
        match pool.clone() {
            #[cfg(feature = "postgres")]
            AnyPool::Postgres(pool) => states.insert(pool),
            #[cfg(feature = "sqlite")]
            AnyPool::Sqlite(pool) => states.insert(pool),
        }
        let provisions = Provisions { states, middleware: Vec::new() };
        Self {
            pool,
            provisions,
            settings: Settings::default(),
            redis_url: None,
            #[cfg(feature = "bullmq")]
            bullmq: None,
            vitals: Arc::default(),
        }
    }

    /// A value for handlers that take `State<T>`. A later value of one type replaces an earlier.
    pub fn state<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.provisions.states.insert(value);
        self
    }

    /// Runs this around every handler: see [`Job`](outbox_core::Job). The first added is outermost.
    pub fn middleware(mut self, middleware: impl Middleware) -> Self {
        self.provisions.middleware.push(BoxedMiddleware::new(middleware));
        self
    }

    /// The service that these handlers belong to. Only a service's own workers can find one of its
    /// handlers missing. By default, the binary's name.
    pub fn service(mut self, name: impl Into<String>) -> Self {
        self.settings.service = name.into();
        self
    }

    /// Runs only the handlers on these queues. By default, all.
    pub fn queues(mut self, queues: impl IntoIterator<Item: Into<String>>) -> Self {
        self.settings.queues = Some(queues.into_iter().map(Into::into).collect());
        self
    }

    /// How many jobs run at once: 32 by default. When every slot has been stuck for a second, a
    /// handler with nothing running gets one more, so that a slow handler holds up no other.
    pub fn concurrency(mut self, jobs: usize) -> Self {
        self.settings.concurrency = jobs;
        self
    }

    /// Waits for jobs on Redis instead of the database. For Postgres only.
    #[cfg(feature = "redis")]
    pub fn redis_url(mut self, url: impl Into<String>) -> Self {
        self.redis_url = Some(url.into());
        self
    }

    /// Hands jobs and events over to these BullMQ queues, whichever [`queues`](Self::queues) it
    /// serves. Such a worker needs no handlers of its own.
    #[cfg(feature = "bullmq")]
    pub fn bullmq(mut self, bullmq: crate::BullMq) -> Self {
        self.bullmq = Some(bullmq);
        self
    }

    /// How long after this worker dies or freezes its jobs run elsewhere: 15 s by default.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// How long running jobs get to finish at a stop: 25 s by default.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.settings.shutdown_grace = grace;
        self
    }

    /// How long a handler of this service may be absent from every worker before its jobs go dead:
    /// 60 s by default.
    pub fn missing_grace(mut self, grace: Duration) -> Self {
        self.settings.missing_grace = grace;
        self
    }

    /// How long dispatched events, and so their dedupe keys, are kept: 7 days by default.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.settings.retention = retention;
        self
    }

    /// Whether [`build`](Self::build) brings the schema up to date, as it does by default.
    pub fn migrate(mut self, migrate: bool) -> Self {
        self.settings.migrate = migrate;
        self
    }

    /// Whether this worker also turns events into jobs and deletes old events, as it does by default.
    pub fn relay(mut self, relay: bool) -> Self {
        self.settings.relay = relay;
        self
    }

    /// Checks the settings and the handlers, migrates, and records the handlers as subscriptions.
    ///
    /// # Errors
    ///
    /// A setting is out of range, the database cannot be reached, there are no handlers or two share
    /// an id, or one that this worker would run lacks its `State` or takes another database's `tx`.
    pub async fn build(self) -> Result<Worker, Error> {
        let handlers = registered();
        #[cfg(feature = "bullmq")]
        if handlers.is_empty() && self.bullmq.is_some() {
            return self.build_with(&[]).await;
        }
        checks::names(&handlers)?;
        self.build_with(&handlers).await
    }

    pub(crate) async fn build_with(self, handlers: &[&'static Handler]) -> Result<Worker, Error> {
        #[cfg(feature = "bullmq")]
        if let Some(bullmq) = self.bullmq.clone() {
            use crate::bullmq::routes;
            let mut builder = self;
            let Self { settings, provisions, .. } = &mut builder;
            let routes = routes::handlers(&bullmq, settings.lease, &mut provisions.states)?;
            settings.queues.iter_mut().for_each(|queues| queues.push(routes::QUEUE.into()));
            return Ok(Worker::new(builder.plan(&[handlers, &routes].concat(), None).await?));
        }
        Ok(Worker::new(self.plan(handlers, None).await?))
    }

    /// With `chosen`, it serves only the handlers that have those ids.
    pub(crate) async fn plan(
        self,
        handlers: &[&'static Handler],
        chosen: Option<&[String]>,
    ) -> Result<Plan, Error> {
        self.settings.check()?;
        let serves = |handler: &Handler| {
            self.settings.serves(handler.queue)
                && chosen.is_none_or(|ids| ids.contains(&handler.id()))
        };
        for handler in handlers.iter().filter(|handler| serves(handler)) {
            checks::needs(handler, &self.provisions.states, self.pool.kind())?;
        }
        let broker =
            self.redis_url.as_deref().map(|url| transport::Address::parse(url, &self.pool));
        let broker = broker.transpose()?;

        let store = Store::patient(&self.pool);
        let subscriptions = self.record(&store, handlers).await?;
        let transport = match broker {
            Some(broker) => Some(broker.open(&store).await?),
            None => None,
        };
        let handlers = subscriptions.into_iter().map(|subscription| {
            let serves = serves(subscription.handler);
            (subscription, serves)
        });
        let enrolment = Enrolment {
            service: self.settings.service.clone(),
            relays: self.settings.relay,
            uses_redis: transport.is_some(),
            handlers: handlers.collect(),
        };
        let Self { pool, provisions, settings, vitals, .. } = self;
        Ok(Plan { pool, provisions, settings, enrolment, transport, vitals })
    }

    /// Migrates, if so set, and records the handlers.
    pub(crate) async fn record(
        &self,
        store: &Store,
        handlers: &[&'static Handler],
    ) -> Result<Vec<Subscription>, Error> {
        if self.settings.migrate {
            admin::migrate(&self.pool).await?;
        }
        let admin_store = AdminStore::new(store.clone());
        admin::require_schema(&admin_store, &self.pool).await?;
        if let Some(served) = &self.settings.queues {
            checks::queues(served, handlers, admin_store.queues().await?)?;
        }
        if handlers.is_empty() {
            return Ok(Vec::new());
        }
        store.record(&self.settings.service, handlers).await?.map_err(|[one, other]| {
            Error::new(
                ErrorKind::Handlers,
                format!(
                    "handlers {} and {} have names that were recorded as aliases of one handler; \
                 give one of them a new `id`",
                    checks::point_at(one),
                    checks::point_at(other),
                ),
            )
        })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Builder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
