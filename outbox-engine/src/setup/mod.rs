//! From what a program asks for to a [`Plan`]: checks, the migration, and recording the handlers.

mod checks;
mod reactions;
mod recorder;

use std::sync::Arc;

use outbox_core::engine_api::{AnyPool, BoxedMiddleware, States, registered};

use crate::connect::{DynSink, Sink, SinkOptions, Source};
use crate::executor::Dependencies;
use crate::executor::handler::{Code, Handler};
use crate::observe::health::HealthState;
use crate::plan::{Plan, Sources};
use crate::settings::{Settings, check_name};
use crate::store::Store;
use crate::store::roles::Sessions;
use crate::{Error, ErrorKind};
use recorder::Recorder;

/// All that a worker is made from.
pub struct Config {
    /// The database.
    pub pool: AnyPool,
    /// Where to listen for notifications, if not through `pool`.
    pub listen_pool: Option<AnyPool>,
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
    /// Each with the name of its type.
    sinks: Vec<(SinkOptions, &'static str, Arc<dyn DynSink>)>,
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
        Self {
            pool,
            listen_pool: None,
            settings,
            states,
            middleware,
            redis_url,
            health,
            sinks,
            sources,
        }
    }

    /// Subscribes a sink.
    pub fn add_sink(&mut self, options: SinkOptions, sink: impl Sink) {
        self.sinks.push((options, std::any::type_name_of_val(&sink), Arc::new(sink)));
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
        let recorder = self.recorder(handlers, None);
        recorder.record_handlers(&Store::patient(&self.pool)).await?;
        Ok(recorder.handlers.len())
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
        self.prepare_serving(linked, None, true).await
    }

    /// The same for a test, which may have no handlers. It records all, and runs only those `chosen`.
    #[cfg(feature = "testing")]
    pub(crate) async fn prepare_test(self, chosen: Option<&[String]>) -> Result<Plan, Error> {
        let linked = linked_handlers();
        checks::known_ids(chosen.unwrap_or_default(), &linked, "test")?;
        self.prepare_serving(linked, chosen, false).await
    }

    async fn prepare_serving(
        mut self,
        linked: Vec<Handler>,
        chosen: Option<&[String]>,
        probes_sessions: bool,
    ) -> Result<Plan, Error> {
        self.settings.check()?;
        self.check_sources()?;
        let (handlers, left_to_others) = self.handlers(linked)?;
        let recorder = Arc::new(self.recorder(handlers, chosen));
        for handler in recorder.handlers.iter().filter(|handler| recorder.serves(handler)) {
            checks::needs(handler, &self.states, self.pool.kind())?;
        }
        if probes_sessions {
            self.probe_sessions().await?;
        }
        let Self { pool, listen_pool, settings, states, middleware, health, sources, .. } = self;
        Ok(Plan {
            recorded: Arc::clone(&recorder).record_worker().await?,
            record: Box::new(move || Box::pin(Arc::clone(&recorder).record_worker())),
            dependencies: Dependencies { states, middleware },
            pool,
            listen_pool,
            settings,
            left_to_others,
            sources,
            health,
        })
    }

    fn recorder(&self, handlers: Vec<Handler>, chosen: Option<&[String]>) -> Recorder {
        Recorder {
            pool: self.pool.clone(),
            settings: self.settings.clone(),
            redis_url: self.redis_url.clone(),
            handlers,
            chosen: chosen.map(<[String]>::to_vec),
        }
    }

    /// Turns listening off behind a pooler, where LISTEN would stay on a session that others get.
    async fn probe_sessions(&mut self) -> Result<(), Error> {
        let sessions = async |pool| Store::patient(pool).notifications.sessions().await;
        let refuse = |cause: &str| Err(Error::new(ErrorKind::Settings, cause));
        let is_pooled = sessions(&self.pool).await? == Sessions::Shared;
        match self.listen_pool.as_ref().filter(|_| self.settings.listen) {
            Some(pool) if pool.kind() != self.pool.kind() => {
                return refuse("the database to listen to is of another kind than the outbox's");
            }
            Some(pool) if sessions(pool).await? == Sessions::Shared => {
                return refuse(
                    "the connection to listen on goes through a pooler in transaction mode: give the server's own address",
                );
            }
            None if is_pooled && self.settings.listen => {
                self.settings.listen = false;
                tracing::info!(
                    "a pooler shares this worker's sessions, so it polls for work; --listen-url with the server's own address is quicker"
                );
            }
            _ => {}
        }
        Ok(())
    }

    /// The handlers and sinks to record, and the ids of the linked handlers that are left out.
    fn handlers(&self, mut linked: Vec<Handler>) -> Result<(Vec<Handler>, Vec<String>), Error> {
        let mut left_out = Vec::new();
        if let Some(chosen) = &self.settings.handlers {
            checks::known_ids(chosen, &linked, "program")?;
            let unchosen = linked
                .extract_if(.., |handler| !chosen.iter().any(|id| handler.spec.is_chosen_by(id)));
            left_out.extend(unchosen.map(|handler| handler.spec.id.clone()));
        }
        for (options, type_name, sink) in &self.sinks {
            linked.push(Handler {
                spec: Arc::new(options.spec(type_name)?),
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
            let flaw = if name.contains(':') {
                "has a colon"
            } else if sources[..place].iter().any(|(earlier, _)| earlier == name) {
                "is given twice"
            } else {
                continue;
            };
            let message =
                format!("each source needs a name of its own without a colon, and {name:?} {flaw}");
            return Err(Error::new(ErrorKind::Settings, message));
        }
        Ok(())
    }
}
