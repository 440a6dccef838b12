//! A `Sink` that answers as a test says, and what the cases about sinks share.

use std::sync::Arc;

use outbox_core::publish_raw;
use outbox_worker::admin::HandlerInfo;
use outbox_worker::connect::{Message, SendError, SinkOptions};
use outbox_worker::{Builder, Sink};

use crate::in_process::{Shared, admin, builder};
use crate::support::*;

pub const ID: &str = "broker.out";
pub const ITEM: &str = "outbound.item";

/// What the other system does with one message.
pub enum Answer {
    Take,
    Away,
    Fail,
    Refuse,
    Panic,
    Omit,
    Hang,
}

#[derive(Default)]
struct Traffic {
    calls: Vec<Vec<Message>>,
    taken: Vec<String>,
}

/// Given a message's label, and how many times it has been offered, from 1.
type Rule = dyn Fn(&str, usize) -> Answer + Send + Sync;

#[derive(Clone)]
pub struct Broker {
    rule: Arc<Rule>,
    traffic: Shared<Traffic>,
}

impl Broker {
    pub fn new(rule: impl Fn(&str, usize) -> Answer + Send + Sync + 'static) -> Self {
        Self { rule: Arc::new(rule), traffic: Shared::default() }
    }

    pub fn willing() -> Self {
        Self::new(|_, _| Answer::Take)
    }

    pub fn calls(&self) -> Vec<Vec<Message>> {
        self.traffic.lock().calls.clone()
    }

    pub fn offers(&self, wanted: &str) -> usize {
        self.traffic.lock().calls.iter().flatten().filter(|one| label(one) == wanted).count()
    }

    pub fn taken(&self) -> Vec<String> {
        self.traffic.lock().taken.clone()
    }

    pub fn taken_sorted(&self) -> Vec<String> {
        let mut taken = self.taken();
        taken.sort();
        taken
    }

    pub fn taken_of_key(&self, key: &str) -> Vec<String> {
        self.taken().into_iter().filter(|label| label.starts_with(key)).collect()
    }
}

impl Sink for Broker {
    async fn send(&self, messages: &[Message]) -> Vec<Result<(), SendError>> {
        self.traffic.lock().calls.push(messages.to_vec());
        let (mut results, mut taken) = (Vec::new(), Vec::new());
        for label in messages.iter().map(label) {
            results.push(match (self.rule)(label, self.offers(label)) {
                Answer::Take => {
                    taken.push(label.to_owned());
                    Ok(())
                }
                Answer::Away => Err(SendError::unavailable("no connection")),
                Answer::Fail => Err(SendError::failed("not now")),
                Answer::Refuse => Err(SendError::refused("too large")),
                Answer::Panic => panic_quietly(format!("cannot encode {label}")),
                Answer::Omit => continue,
                Answer::Hang => std::future::pending().await,
            });
        }
        if results.len() == messages.len() {
            self.traffic.lock().taken.extend(taken);
        }
        results
    }
}

pub fn label(message: &Message) -> &str {
    message.event().payload().trim_matches('"')
}

pub fn options() -> SinkOptions {
    SinkOptions::new(ID, [ITEM])
}

pub fn sending(outbox: &Outbox, options: SinkOptions, broker: &Broker) -> Builder {
    builder(outbox, &[]).sink(options, broker.clone())
}

pub async fn drain(builder: Builder) -> Result<()> {
    let worker = builder.build().await?;
    Ok(tokio::time::timeout(Duration::from_secs(200), worker.run_until_idle()).await??)
}

/// Publishes an item for each label. What comes before a dash is its ordering key.
pub async fn publish(outbox: &Outbox, labels: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
    let mut tx = outbox.database().begin().await?;
    for label in labels {
        let (label, payload) = (label.as_ref(), format!("{:?}", label.as_ref()));
        let item = publish_raw(tx.open(), ITEM, &payload);
        match label.split_once('-') {
            Some((key, _)) => item.key(key).await?,
            None => item.await?,
        };
    }
    Ok(tx.commit().await?)
}

pub async fn listed(outbox: &Outbox) -> Result<HandlerInfo> {
    let handlers = admin(outbox).handlers().await?;
    handlers.into_iter().find(|one| one.id() == ID).context("the sink is not listed")
}
