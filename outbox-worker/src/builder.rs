use std::fmt;
use std::time::Duration;

use outbox_core::Middleware;
use outbox_core::engine_api::{AnyPool, BoxedMiddleware};
use outbox_engine::connect::{Sink, SinkOptions, Source};
use outbox_engine::worker_api::Config;

use crate::{Error, Worker};

/// Sets up a [`Worker`]. Made by [`Worker::builder`].
#[must_use = "a builder does nothing until `build` is awaited"]
pub struct Builder {
    pub(crate) config: Config,
    #[cfg(feature = "bullmq")]
    bullmq: Option<crate::BullMq>,
    #[cfg(feature = "__brokers")]
    brokers: Vec<Box<dyn crate::brokers::Broker>>,
}

fn strings(names: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

impl Builder {
    pub(crate) fn new(pool: AnyPool) -> Self {
        Self {
            config: Config::new(pool),
            #[cfg(feature = "bullmq")]
            bullmq: None,
            #[cfg(feature = "__brokers")]
            brokers: Vec::new(),
        }
    }

    /// A value for handlers that take `State<T>`. A later value of one type replaces an earlier.
    pub fn state<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.config.states.insert(value);
        self
    }

    /// Runs this around every handler: see [`Job`](outbox_core::Job). The first added is outermost.
    pub fn middleware(mut self, middleware: impl Middleware) -> Self {
        self.config.middleware.push(BoxedMiddleware::new(middleware));
        self
    }

    /// The service that these handlers belong to. Only a service's own workers can find one of its
    /// handlers missing. By default, the binary's name.
    pub fn service(mut self, name: impl Into<String>) -> Self {
        self.config.settings.service = name.into();
        self
    }

    /// Runs only the handlers on these queues. By default, all.
    pub fn queues(mut self, queues: impl IntoIterator<Item: Into<String>>) -> Self {
        self.config.settings.queues = Some(strings(queues));
        self
    }

    /// Records and runs only the handlers with these ids. By default, all that are linked into the
    /// program. The others are left to other processes, and this one never finds them missing.
    pub fn handlers(mut self, ids: impl IntoIterator<Item: Into<String>>) -> Self {
        self.config.settings.handlers = Some(strings(ids));
        self
    }

    /// Takes these handler ids, with their jobs, from the services that have them. Handler ids are
    /// global to an outbox, so without this a worker whose function differs is refused.
    pub fn take_over(mut self, ids: impl IntoIterator<Item: Into<String>>) -> Self {
        self.config.settings.take_over = strings(ids);
        self
    }

    /// Sends events to another system. A worker with a sink needs no handlers of its own.
    pub fn sink(mut self, options: SinkOptions, sink: impl Sink) -> Self {
        self.config.add_sink(options, sink);
        self
    }

    /// Brings another system's messages in as events. Repeats are told by `name` and the message's id,
    /// so keep the name the same across releases. It has up to 200 bytes, and no colon.
    pub fn source(mut self, name: impl Into<String>, source: impl Source) -> Self {
        self.config.add_source(name.into(), source);
        self
    }

    /// How many jobs run at once: 32 by default. When one handler has held more than its share
    /// for a second, the others get spare slots up to theirs, so that a slow handler holds up no other.
    pub fn concurrency(mut self, jobs: usize) -> Self {
        self.config.settings.concurrency = jobs;
        self
    }

    /// Waits for jobs on Redis instead of the database. For Postgres only.
    #[cfg(feature = "redis")]
    pub fn redis_url(mut self, url: impl Into<String>) -> Self {
        self.config.redis_url = Some(url.into());
        self
    }

    /// Hands jobs and events over to these BullMQ queues, whichever [`queues`](Self::queues) it
    /// serves. Such a worker needs no handlers of its own.
    #[cfg(feature = "bullmq")]
    pub fn bullmq(mut self, bullmq: crate::BullMq) -> Self {
        self.bullmq = Some(bullmq);
        self
    }

    /// Sends events to these Kafka topics, and receives from those topics. Such a worker needs no handlers of its own.
    #[cfg(feature = "kafka")]
    pub fn kafka(self, kafka: crate::Kafka) -> Self {
        self.broker(Box::new(kafka))
    }

    /// Sends events to these NATS subjects, and receives from those streams. Such a worker needs no handlers of its own.
    #[cfg(feature = "nats")]
    pub fn nats(self, nats: crate::Nats) -> Self {
        self.broker(Box::new(nats))
    }

    /// Sends events to these RabbitMQ exchanges, and receives from those queues. Such a worker needs no handlers of its own.
    #[cfg(feature = "rabbitmq")]
    pub fn rabbitmq(self, rabbitmq: crate::RabbitMq) -> Self {
        self.broker(Box::new(rabbitmq))
    }

    #[cfg(feature = "__brokers")]
    pub(crate) fn broker(mut self, broker: Box<dyn crate::brokers::Broker>) -> Self {
        self.brokers.push(broker);
        self
    }

    /// How long this worker may be silent before it loses its jobs: 15 s by default. They run elsewhere
    /// within two leases.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.config.settings.lease = lease;
        self
    }

    /// How long running jobs get to finish at a stop: 25 s by default.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.config.settings.shutdown_grace = grace;
        self
    }

    /// How long a handler of this service may be absent from every worker before its jobs go dead:
    /// 60 s by default.
    pub fn missing_grace(mut self, grace: Duration) -> Self {
        self.config.settings.missing_grace = grace;
        self
    }

    /// How long dispatched events, and so their dedupe keys, are kept: 7 days by default.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.config.settings.retention = retention;
        self
    }

    /// Whether [`build`](Self::build) brings the schema up to date, as it does by default.
    pub fn migrate(mut self, migrate: bool) -> Self {
        self.config.settings.migrate = migrate;
        self
    }

    /// Whether this worker also turns events into jobs and deletes old events, as it does by default.
    pub fn relay(mut self, relay: bool) -> Self {
        self.config.settings.relay = relay;
        self
    }

    /// Whether the worker listens for notifications of new work, as it does by default unless a pooler
    /// shares its sessions. Without them it finds work by polling, within about a second.
    pub fn listen(mut self, listen: bool) -> Self {
        self.config.settings.listen = listen;
        self
    }

    /// Listens on one connection with this pool's options. Give the server's own address here when
    /// the worker's pool goes through a pooler in transaction mode.
    #[cfg(feature = "postgres")]
    pub fn listen_on(mut self, pool: sqlx::PgPool) -> Self {
        self.config.listen_pool = Some(AnyPool::new(pool));
        self
    }

    /// Checks the settings and the handlers, migrates, and records the handlers as subscriptions.
    ///
    /// # Errors
    ///
    /// A setting is out of range, the database cannot be reached, or this release is too old for it.
    /// There are no handlers, two share an id, or another service has one's id for a different
    /// function. A handler that this worker would run lacks its `State`, or takes another database's `tx`.
    pub async fn build(self) -> Result<Worker, Error> {
        #[cfg_attr(not(any(feature = "bullmq", feature = "__brokers")), allow(unused_mut))]
        let mut config = self.config;
        #[cfg(feature = "bullmq")]
        if let Some(bullmq) = self.bullmq {
            bullmq.sinks()?.into_iter().for_each(|(options, sink)| config.add_sink(options, sink));
        }
        #[cfg(feature = "__brokers")]
        self.brokers.iter().try_for_each(|broker| broker.attach(&mut config))?;
        let plan = config.prepare().await?;
        #[cfg(feature = "__brokers")]
        self.brokers.iter().for_each(|broker| crate::brokers::announce_findings(&**broker));
        Ok(Worker::new(plan))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Builder")
            .field("settings", &self.config.settings)
            .finish_non_exhaustive()
    }
}
