//! The catalog as an AsyncAPI 3 document, written and read back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, ensure};
use outbox_core::engine_api::{Described, Handler, SIGNAL_PREFIX};
use outbox_engine::phrases;
use outbox_engine::worker_api::{covers, is_pattern};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::processes::Process;

/// One Rust type of an event.
#[derive(Deserialize, Serialize)]
pub(super) struct Message {
    pub name: String,
    #[serde(rename = "x-version")]
    pub version: u32,
    /// Older payloads are read as the previous version's type.
    #[serde(rename = "x-upgrades")]
    pub upgrades: bool,
    #[serde(rename = "x-rust-type")]
    pub rust_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<Value>,
}

#[derive(Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Subscriber {
    pub id: String,
    pub aliases: Vec<String>,
    pub queue: String,
    /// Names and patterns, as they were written.
    pub events: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    /// The handler whose dead jobs it takes. `events` are then the types of those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_dead: Option<String>,
    /// The process whose steps it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub discard: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant_concurrency: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant_rate: Option<String>,
}

impl Subscriber {
    pub fn of(handler: &Handler) -> Self {
        Self {
            id: handler.id(),
            aliases: handler.aliases.iter().map(|&alias| alias.into()).collect(),
            queue: handler.queue.into(),
            events: event_names(handler).into_iter().map(Into::into).collect(),
            process: handler.process.map(|process| process.name.into()),
            schedule: handler
                .schedule
                .map(|schedule| format!("{} {}", schedule.cron, schedule.time_zone)),
            on_dead: handler.reaction.map(|reaction| reaction.target.into()),
            discard: handler.reaction.is_some_and(|reaction| reaction.discards),
            tenant_concurrency: handler.tenant_concurrency,
            tenant_rate: (handler.tenant_rate)
                .map(|rate| phrases::rate(Duration::from_nanos(rate.step_ns().unsigned_abs()))),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.aliases.iter().chain([&self.id])
    }

    /// Whether it gets every event of this type or pattern.
    pub fn takes(&self, event: &str) -> bool {
        self.events.iter().any(|own| covers(own, event))
    }

    /// Its own names and patterns, and then the types among `channels` that those patterns match.
    pub fn receives<'s>(&'s self, channels: &'s BTreeSet<&str>) -> Vec<&'s str> {
        if self.on_dead.is_some() {
            return Vec::new();
        }
        let mut received: Vec<&str> = self.events.iter().map(String::as_str).collect();
        for &name in channels {
            if !is_pattern(name) && !received.contains(&name) && self.takes(name) {
                received.push(name);
            }
        }
        received
    }
}

/// Each once, and none of the outbox's own.
fn event_names(handler: &Handler) -> Vec<&'static str> {
    let mut names = Vec::new();
    for event in handler.event_types.iter().filter(|_| handler.schedule.is_none()) {
        if !names.contains(&event.name) && !event.name.starts_with(SIGNAL_PREFIX) {
            names.push(event.name);
        }
    }
    names
}

/// Every linked event type, and every name or pattern that a handler subscribes by.
pub(super) fn channel_names(
    described: &Described,
    handlers: &[&Handler],
) -> BTreeSet<&'static str> {
    let listeners = handlers.iter().filter(|handler| handler.reaction.is_none());
    let subscribed = listeners.flat_map(|handler| event_names(handler));
    described.events.iter().map(|(record, _)| record.name).chain(subscribed).collect()
}

fn reference(path: String) -> Value {
    json!({ "$ref": path })
}

pub(crate) fn asyncapi(title: &str, described: Described, handlers: &[&Handler]) -> Value {
    let (mut channels, mut messages) = (json!({}), Map::new());
    let names = channel_names(&described, handlers);
    for &name in &names {
        // A pattern stands for the types that are not known here. AsyncAPI writes that as no address.
        channels[name]["address"] = (!is_pattern(name)).then_some(name).into();
    }
    for (record, payload) in described.events {
        let (name, version) = (record.name, record.version);
        // Each crate may have a type of its own for one event.
        let mut key = format!("{name}.v{version}");
        while messages.contains_key(&key) {
            key.push('_');
        }
        channels[name]["messages"][&key] = reference(format!("#/components/messages/{key}"));
        let rust_type = record.rust_type.into();
        messages.insert(
            key,
            json!(Message {
                name: name.into(),
                version,
                upgrades: record.upgrades,
                rust_type,
                payload
            }),
        );
    }
    let (mut operations, mut schedules, mut reactions) = (Map::new(), Vec::new(), Vec::new());
    for subscriber in handlers.iter().map(|handler| Subscriber::of(handler)) {
        // An operation has one channel.
        let received = subscriber.receives(&names);
        for event in &received {
            let key = match received.len() {
                1 => subscriber.id.clone(),
                _ => format!("{}:{event}", subscriber.id),
            };
            let channel = reference(format!("#/channels/{event}"));
            operations.insert(
                key,
                json!({ "action": "receive", "channel": channel, "x-handler": subscriber }),
            );
        }
        if subscriber.schedule.is_some() {
            schedules.push(subscriber);
        } else if subscriber.on_dead.is_some() {
            reactions.push(subscriber);
        }
    }
    let mut document = json!({
        "asyncapi": "3.0.0",
        "info": { "title": title, "version": "1" },
        "defaultContentType": "application/json",
        "channels": channels,
        "operations": operations,
        "components": { "messages": messages, "schemas": described.definitions },
        "x-schedules": schedules,
    });
    // Left out if empty, so that a catalog from before there were any stays up to date.
    if !reactions.is_empty() {
        document["x-reactions"] = json!(reactions);
    }
    let processes = Vec::from_iter(handlers.iter().filter_map(|handler| Process::of(handler)));
    if !processes.is_empty() {
        document["x-processes"] = json!(processes);
    }
    document
}

/// What a check needs of a document.
pub(crate) struct Catalog {
    pub(super) messages: Vec<Message>,
    pub(super) subscribers: BTreeSet<Subscriber>,
    pub(super) processes: Vec<Process>,
    pub(super) definitions: Map<String, Value>,
}

impl Catalog {
    pub fn read(document: &Value) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Document {
            operations: BTreeMap<String, Operation>,
            components: Components,
            #[serde(rename = "x-schedules")]
            schedules: Vec<Subscriber>,
            #[serde(rename = "x-reactions", default)]
            reactions: Vec<Subscriber>,
            #[serde(rename = "x-processes", default)]
            processes: Vec<Process>,
        }
        #[derive(Deserialize)]
        struct Operation {
            /// A route to or from a broker has none.
            #[serde(rename = "x-handler")]
            handler: Option<Subscriber>,
        }
        #[derive(Deserialize)]
        struct Components {
            messages: BTreeMap<String, Message>,
            schemas: Map<String, Value>,
        }
        let version = document["asyncapi"].as_str().unwrap_or_default();
        ensure!(version.starts_with("3."), "it is not the AsyncAPI 3 that `catalog` prints");
        let Document { operations, components, schedules, reactions, processes } =
            Document::deserialize(document).context("it is not as `catalog` printed it")?;
        Ok(Self {
            messages: components.messages.into_values().collect(),
            subscribers: operations
                .into_values()
                .filter_map(|operation| operation.handler)
                .chain(schedules)
                .chain(reactions)
                .collect(),
            processes,
            definitions: components.schemas,
        })
    }
}
