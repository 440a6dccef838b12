//! What a worker needs of each broker, so that it can treat them alike.

use std::fmt::Display;
use std::time::Duration;

use futures_util::future::join_all;
use outbox_engine::admin::{Finding, Level};
use outbox_engine::connect::{Sink, SinkOptions, Source};
use outbox_engine::{Error, ErrorKind};

use crate::{Inbound, Routes};

/// A call sends one event of each key at a time, so it takes many for the broker to get good batches.
const BATCH_SIZE: u32 = 2000;

/// A way in which a place that exists could still lose messages.
pub struct Risk {
    /// How likely that is.
    pub level: Level,
    /// It completes "the topic orders …".
    pub text: String,
    /// What to do about it.
    pub remedy: &'static str,
}

/// The sinks and sources of one broker's routes.
pub struct Attachments<C: Connector> {
    /// One for each destination, with the id `NAME:DESTINATION`.
    pub sinks: Vec<(SinkOptions, C::Sink)>,
    /// One for each inbound route, with the name `NAME/PLACE`.
    pub sources: Vec<(String, C::Source)>,
}

/// The settings of a broker.
pub trait Connector: Clone + Send + Sync + 'static {
    /// Its name in flags, ids and findings.
    const NAME: &'static str;
    /// Its name in sentences.
    const SYSTEM: &'static str;
    /// What it calls the places that are sent to, and those that are received from.
    const NOUNS: [&'static str; 2];

    /// What its sinks, sources and checks share.
    type Client: Send + Sync;
    /// Sends to one destination.
    type Sink: Sink;
    /// Receives from one place.
    type Source: Source;

    /// Its routes.
    fn routes(&self) -> &Routes;
    /// The same, to add to.
    fn routes_mut(&mut self) -> &mut Routes;
    /// Whether it was told where the server is.
    fn has_server(&self) -> bool;

    /// Checks the names in the routes by the broker's rules.
    fn check_names(&self) -> Result<(), String>;
    /// Checks the other settings, and connects to nothing yet.
    fn client(&self, service: &str) -> Result<Self::Client, String>;
    /// The sink of a destination.
    fn sink(client: &Self::Client, destination: &str) -> Self::Sink;
    /// The source of an inbound route.
    fn source(client: &Self::Client, inbound: &Inbound) -> Self::Source;

    /// Looks at a destination. It keeps a deadline of its own.
    fn examine_destination(
        client: &Self::Client,
        name: &str,
    ) -> impl Future<Output = Result<Vec<Risk>, String>> + Send;
    /// The same for a place that is received from.
    fn examine_inbound(
        client: &Self::Client,
        name: &str,
    ) -> impl Future<Output = Result<Vec<Risk>, String>> + Send;

    /// Checks the routes, which needs no server.
    fn check_routes(&self) -> Result<(), Error> {
        self.routes().check().and_then(|()| self.check_names()).map_err(refusal::<Self>)
    }

    /// They connect later, so a broker that is away does not stop a start.
    fn attachments(&self, service: &str) -> Result<Attachments<Self>, Error> {
        let client = checked_client(self, service)?;
        let sinks = self.routes().outbound.iter().map(|(destination, patterns)| {
            let options = SinkOptions::new(format!("{}:{destination}", Self::NAME), patterns);
            let options =
                options.system(Self::SYSTEM).queue(Self::NAME).ordered(true).batch_size(BATCH_SIZE);
            (options, Self::sink(&client, destination))
        });
        let sources = self.routes().inbound.iter().map(|inbound| {
            // A source's name has no colon, and a queue's may.
            (
                format!("{}/{}", Self::NAME, inbound.name.replace(':', "%3A")),
                Self::source(&client, inbound),
            )
        });
        Ok(Attachments { sinks: sinks.collect(), sources: sources.collect() })
    }

    /// Asks the broker about each place that a route names.
    fn examine(&self) -> impl Future<Output = Result<Vec<Finding>, Error>> + Send {
        async move {
            let (client, routes) = (&checked_client(self, "doctor")?, self.routes());
            let [destination, place] = Self::NOUNS;
            let outbound = routes.outbound.keys().map(|name| async move {
                let risks = Self::examine_destination(client, name).await;
                findings::<Self>(format!("the {destination} {name}"), "jobs wait in SQL", risks)
            });
            let inbound = routes.inbound.iter().map(|Inbound { name, .. }| async move {
                let risks = Self::examine_inbound(client, name).await;
                findings::<Self>(format!("the {place} {name}"), "nothing is received", risks)
            });
            let (outbound, inbound) =
                futures_util::future::join(join_all(outbound), join_all(inbound)).await;
            let mut all = Vec::new();
            for finding in outbound.into_iter().chain(inbound).flatten() {
                if !all.contains(&finding) {
                    all.push(finding);
                }
            }
            Ok(all)
        }
    }
}

fn checked_client<C: Connector>(connector: &C, service: &str) -> Result<C::Client, Error> {
    connector.check_routes()?;
    connector.client(service).map_err(refusal::<C>)
}

fn refusal<C: Connector>(flaw: String) -> Error {
    Error::new(ErrorKind::Settings, format!("{}: {flaw}", C::SYSTEM))
}

fn findings<C: Connector>(
    place: String,
    meanwhile: &str,
    risks: Result<Vec<Risk>, String>,
) -> Vec<Finding> {
    let finding = |level, text| Finding::new(C::NAME, level, format!("{place} {text}"));
    match risks {
        Ok(risks) if risks.is_empty() => vec![finding(Level::Ok, "is there".into())],
        Ok(risks) => Vec::from_iter(
            risks.into_iter().map(|risk| finding(risk.level, risk.text).with_remedy(risk.remedy)),
        ),
        Err(cause) => {
            let remedy = format!(
                "make what is missing, or else check the address of {}, the password and the user's rights; meanwhile {meanwhile}",
                C::SYSTEM
            );
            vec![finding(Level::Problem, format!("cannot be used: {cause}")).with_remedy(remedy)]
        }
    }
}

/// Gives a call to a broker a deadline, and its error as text.
pub async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, impl Display>>,
) -> Result<T, String> {
    match tokio::time::timeout(deadline, call).await {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err(format!("no answer within {}", humantime::format_duration(deadline))),
    }
}
