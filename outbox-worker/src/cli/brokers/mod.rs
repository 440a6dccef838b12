//! The flags and files that set up Kafka, NATS and RabbitMQ, and `doctor`'s look at them.

#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;

use std::path::Path;

use anyhow::{Context, ensure};
use clap::Args;
use outbox_broker::{Connector, Inbound};

use super::environment::given;
use super::output::inert;
use super::text_file;
use crate::admin::{Finding, Level, Status};
use crate::brokers::Broker;

const MAX_FILE_MIB: u64 = 1;

#[derive(Args)]
pub(super) struct BrokerOptions {
    #[cfg(feature = "kafka")]
    #[command(flatten)]
    kafka: kafka::KafkaOptions,
    #[cfg(feature = "nats")]
    #[command(flatten)]
    nats: nats::NatsOptions,
    #[cfg(feature = "rabbitmq")]
    #[command(flatten)]
    rabbitmq: rabbitmq::RabbitMqOptions,
}

impl BrokerOptions {
    /// Every broker that this program was built for, with or without routes.
    fn all(&self) -> anyhow::Result<Vec<Box<dyn Broker>>> {
        Ok(vec![
            #[cfg(feature = "kafka")]
            Box::new(self.kafka.read()?),
            #[cfg(feature = "nats")]
            Box::new(self.nats.read()?),
            #[cfg(feature = "rabbitmq")]
            Box::new(self.rabbitmq.read()?),
        ])
    }

    /// Those that have a route.
    pub fn routed(&self) -> anyhow::Result<Vec<Box<dyn Broker>>> {
        let mut brokers = self.all()?;
        brokers.retain(|broker| !broker.routes().is_empty());
        brokers.iter().try_for_each(|broker| broker.check_routes())?;
        Ok(brokers)
    }

    /// The same, each with its server.
    pub fn settings(&self) -> anyhow::Result<Vec<Box<dyn Broker>>> {
        let brokers = self.routed()?;
        for broker in &brokers {
            ensure!(
                broker.has_server(),
                "the routes need their server: give {}",
                server_flag(&**broker)
            );
        }
        Ok(brokers)
    }

    /// Looks at the places that these options name, and at those that the outbox has on record.
    pub async fn examine(&self, status: Option<&Status>) -> anyhow::Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for mut broker in self.all()? {
            status.inspect(|status| add_recorded(&mut *broker, status));
            if broker.routes().is_empty() {
                continue;
            }
            if broker.has_server() {
                findings.extend(broker.examine().await?);
            } else {
                let text = "routes lead to this broker, which was not checked";
                let remedy = format!("give `doctor` their {}", server_flag(&*broker));
                findings
                    .push(Finding::new(broker.name(), Level::Warning, text).with_remedy(remedy));
            }
        }
        Ok(findings)
    }
}

fn server_flag(broker: &dyn Broker) -> String {
    match broker.name() {
        "kafka" => "--kafka-brokers".into(),
        name => format!("--{name}-url"),
    }
}

fn add_recorded(broker: &mut dyn Broker, status: &Status) {
    let (sinks, sources) = (format!("{}:", broker.name()), format!("{}/", broker.name()));
    let active = status
        .handlers()
        .iter()
        .filter(|handler| handler.sink().is_some() && !handler.is_retired());
    for destination in active.filter_map(|handler| handler.id().strip_prefix(&sinks)) {
        broker.routes_mut().send("*".into(), destination.into());
    }
    let live = status.sources().iter().filter(|source| source.is_live());
    for place in live.filter_map(|source| source.name().strip_prefix(&sources)) {
        broker.routes_mut().receive(place.replace("%3A", ":").into());
    }
}

/// Adds the settings of a file, which must have some.
fn read_file<C: Connector>(
    connector: C,
    file: Option<&Path>,
    add: fn(C, &str) -> Result<C, crate::Error>,
) -> anyhow::Result<C> {
    let Some(file) = file else { return Ok(connector) };
    let name = file.display().to_string();
    ensure!(!name.contains("://"), "--{}-config takes a file, and not a URL", C::NAME);
    let read = || {
        let text = text_file::read(file, MAX_FILE_MIB)?;
        ensure!(!text.trim().is_empty(), "it is empty");
        Ok(add(connector, &text)?)
    };
    read().with_context(|| format!("cannot read {}", inert(&name)))
}

/// The three flags of routes that each broker has.
struct RouteFlags<'f> {
    send: &'f [String],
    receive: &'f [String],
    trust_tenant: &'f [String],
}

impl RouteFlags<'_> {
    fn add_to<C: Connector>(&self, mut connector: C) -> anyhow::Result<C> {
        fn each(values: &[String]) -> impl Iterator<Item = &str> {
            values.iter().filter_map(|value| given(Some(value)))
        }
        let (name, routes) = (C::NAME, Connector::routes_mut(&mut connector));
        let mut values = each(self.send).chain(each(self.receive)).chain(each(self.trust_tenant));
        ensure!(!values.any(|value| value.contains("://")), "a route of --{name} has a URL in it");
        for route in each(self.send) {
            let form = || {
                format!("write --{name} as PATTERN={}, not {route:?}", C::NOUNS[0].to_uppercase())
            };
            let (pattern, destination) = route.split_once('=').with_context(form)?;
            routes.send(pattern.trim().into(), destination.trim().into());
        }
        for route in each(self.receive) {
            routes.receive(match route.split_once('=') {
                Some((place, event_type)) => {
                    Inbound::new(place.trim()).plain_json(event_type.trim())
                }
                None => Inbound::new(route),
            });
        }
        for place in each(self.trust_tenant) {
            let is_received = routes.inbound.iter().any(|inbound| inbound.name() == place);
            ensure!(
                is_received,
                "--{name}-trust-tenant names {place:?}, and no --from-{name} does"
            );
            routes.receive(Inbound::new(place).trust_tenant(true));
        }
        Ok(connector)
    }
}
