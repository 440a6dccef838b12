//! The brokers of a worker, whichever they are.

use std::pin::Pin;

use outbox_broker::{Connector, Routes};
use outbox_engine::worker_api::Config;

use crate::Error;
use crate::admin::{Finding, Level};

type Examining = Pin<Box<dyn Future<Output = Result<Vec<Finding>, Error>> + Send>>;

/// [`Connector`] as a trait object.
#[cfg_attr(
    not(all(feature = "cli", feature = "catalog")),
    allow(dead_code, reason = "the commands use the rest")
)]
pub(crate) trait Broker: Send + Sync {
    fn name(&self) -> &'static str;
    fn has_server(&self) -> bool;
    fn routes(&self) -> &Routes;
    fn routes_mut(&mut self) -> &mut Routes;
    fn check_routes(&self) -> Result<(), Error>;
    /// Adds its sinks and sources to a worker.
    fn attach(&self, config: &mut Config) -> Result<(), Error>;
    fn examine(&self) -> Examining;
}

impl<C: Connector> Broker for C {
    fn name(&self) -> &'static str {
        C::NAME
    }

    fn has_server(&self) -> bool {
        Connector::has_server(self)
    }

    fn routes(&self) -> &Routes {
        Connector::routes(self)
    }

    fn routes_mut(&mut self) -> &mut Routes {
        Connector::routes_mut(self)
    }

    fn check_routes(&self) -> Result<(), Error> {
        Connector::check_routes(self)
    }

    fn attach(&self, config: &mut Config) -> Result<(), Error> {
        let attachments = self.attachments(&config.settings.service)?;
        attachments.sinks.into_iter().for_each(|(options, sink)| config.add_sink(options, sink));
        attachments.sources.into_iter().for_each(|(name, source)| config.add_source(name, source));
        Ok(())
    }

    fn examine(&self) -> Examining {
        let connector = self.clone();
        Box::pin(async move { Connector::examine(&connector).await })
    }
}

/// Logs what `doctor` would say of a broker, such as a missing topic. The worker does not wait for it.
pub(crate) fn announce_findings(broker: &dyn Broker) {
    let (name, examining) = (broker.name(), broker.examine());
    tokio::spawn(async move {
        let findings = examining
            .await
            .unwrap_or_else(|error| vec![Finding::new(name, Level::Problem, error.to_string())]);
        for finding in findings.iter().filter(|finding| finding.level() > Level::Ok) {
            tracing::warn!(broker = name, remedy = finding.remedy(), "{}", finding.text());
        }
    });
}
