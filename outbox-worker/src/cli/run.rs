//! `run`, `relay` and `migrate`.

use anyhow::Context;
use outbox_core::engine_api::AnyPool;
use outbox_engine::worker_api::{Until, check_linked_handlers};
use serde_json::json;
use tokio::sync::oneshot;

use super::database::{DatabaseUrl, Missing, admin_on};
use super::output::{Output, counted, print};
use super::run_options::{RelayOptions, RunOptions, ServiceOptions};
use super::{Role, Setup, SetupFn};
use crate::{Builder, Worker};

pub(super) async fn work(
    database: &DatabaseUrl,
    options: RunOptions,
    setup: SetupFn,
) -> anyhow::Result<()> {
    let until = options.relay.until();
    let start = async {
        let mut builder = options.relay.builder(database, options.pool_size).await?;
        let settings = &mut builder.config.settings;
        settings.queues = Some(names(&options.queue)).filter(|queues| !queues.is_empty());
        settings.concurrency = options.concurrency.unwrap_or(settings.concurrency);
        settings.shutdown_grace = options.shutdown_grace.unwrap_or(settings.shutdown_grace);
        settings.missing_grace = options.missing_grace.unwrap_or(settings.missing_grace);
        settings.relay = !options.no_relay;
        settings.check()?;

        let mut config = Setup(builder.config);
        setup(&mut config).await.context("cannot make the worker's state")?;
        builder.config = config.0;
        check_linked_handlers()?;
        Ok(builder.build().await?)
    };
    serve(start, until).await
}

pub(super) async fn relay(database: &DatabaseUrl, options: RelayOptions) -> anyhow::Result<()> {
    let start = async {
        let builder = options.builder(database, 1).await?;
        Ok(builder.queues(NONE).handlers(NONE).build().await?)
    };
    serve(start, options.until()).await
}

const NONE: [String; 0] = [];

/// As typed in a list, or left empty by a deployment's template.
fn names<'n>(typed: impl IntoIterator<Item = &'n String>) -> Vec<String> {
    typed.into_iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
}

impl RelayOptions {
    fn until(&self) -> Until {
        if self.until_idle { Until::Idle } else { Until::Stopped }
    }

    async fn builder(&self, database: &DatabaseUrl, pool_size: u32) -> anyhow::Result<Builder> {
        #[cfg(feature = "bullmq")]
        let bullmq = self.bullmq.settings(self.redis_url.as_deref())?;
        #[cfg(feature = "__brokers")]
        let brokers = self.brokers.settings()?;
        let mut builder = self.service.builder(database.connect(Missing::Create, pool_size).await?);
        #[cfg(feature = "telemetry")]
        if let Some(address) = self.metrics_listen {
            super::telemetry::serve(address, &crate::Health::new(&builder.config.health))?;
        }
        builder.config.redis_url = self.redis_url.clone().filter(|url| !url.trim().is_empty());
        #[cfg(feature = "bullmq")]
        if let Some(bullmq) = bullmq {
            // SQLite makes no offers, so there REDIS_URL can only be meant for BullMQ.
            builder.config.redis_url.take_if(|_| database.is_sqlite());
            builder = builder.bullmq(bullmq);
        }
        #[cfg(feature = "__brokers")]
        for broker in brokers {
            let names_group = broker.name() != "rabbitmq" && !broker.routes().inbound.is_empty();
            if names_group && builder.config.settings.service == "outbox-worker" {
                tracing::warn!(
                    "the consumer is named outbox-worker, and would share its messages with any other \
                     service's relay of that name: give --service"
                );
            }
            builder = builder.broker(broker);
        }
        if let Some(url) = self.listen_url.as_ref().filter(|_| !self.no_listen) {
            let direct = DatabaseUrl::from(url.clone());
            direct.log_ignored_parameters("--listen-url");
            let pool = direct.connect(Missing::Refuse, 1).await;
            builder.config.listen_pool =
                Some(pool.context("--listen-url, read as a DATABASE_URL")?);
        }
        let settings = &mut builder.config.settings;
        settings.listen = !self.no_listen;
        settings.lease = self.lease.unwrap_or(settings.lease);
        settings.retention = self.retention.unwrap_or(settings.retention);
        settings.migrate = !self.no_migrate;
        Ok(builder)
    }
}

impl ServiceOptions {
    fn builder(&self, pool: AnyPool) -> Builder {
        let builder = Builder::new(pool).take_over(names(&self.take_over));
        match names(&self.service).pop() {
            Some(service) => builder.service(service),
            None => builder,
        }
    }
}

async fn serve(
    start: impl Future<Output = anyhow::Result<Worker>>,
    until: Until,
) -> anyhow::Result<()> {
    let mut signalled = on_signal().context("cannot listen for signals")?;
    let worker = tokio::select! {
        worker = start => worker?,
        _ = &mut signalled => return Ok(()),
    };
    Ok(worker.run_until(until, async { _ = signalled.await }).await?)
}

/// Resolves at the first SIGTERM or Ctrl-C. A second Ctrl-C ends the process at once.
///
/// It listens on a thread of its own, as handlers may be blocking all the others.
pub(super) fn on_signal() -> std::io::Result<oneshot::Receiver<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let entered = runtime.enter();
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::windows::{ctrl_c, ctrl_shutdown};
        (ctrl_c()?, ctrl_shutdown()?)
    };
    drop(entered);

    let (signal, signalled) = oneshot::channel();
    let listen = async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        drop(signal);
        interrupt.recv().await;
        tracing::warn!("interrupted again; running jobs go elsewhere when the lease ends");
        std::process::exit(130)
    };
    std::thread::Builder::new()
        .name("outbox-signals".into())
        .spawn(move || runtime.block_on(listen))?;
    Ok(signalled)
}

pub(super) async fn migrate(
    database: &DatabaseUrl,
    role: Role,
    service: &ServiceOptions,
    output: Output,
) -> anyhow::Result<()> {
    let pool = database.connect(Missing::Create, 1).await?;
    let mut builder = service.builder(pool.clone());
    match role {
        Role::Worker => check_linked_handlers()?,
        Role::Relay => builder = builder.handlers(NONE),
    }
    let handlers = u64::try_from(builder.config.record().await?)?;
    let version = admin_on(pool).check_schema().await?;
    output.show(&json!({ "version": version, "handlers": handlers }), |_| {
        format!("the schema is at version {version}; recorded {}", counted(handlers, "handler"))
    })
}

pub(super) fn print_migrations(database: &DatabaseUrl, from: i64) -> anyhow::Result<()> {
    for migration in
        database.kind()?.migrations().iter().filter(|migration| migration.version() >= from)
    {
        print(&format!("-- domain-outbox, version {}\n{}", migration.version(), migration.sql()))?;
    }
    Ok(())
}
