//! The catalog as an AsyncAPI 3 document, written and read back.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use outbox_core::engine_api::{Described, Handler};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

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
    pub events: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
}

impl Subscriber {
    pub fn of(handler: &Handler) -> Self {
        let events = handler.event_types.iter().filter(|_| handler.schedule.is_none());
        Self {
            id: handler.id(),
            aliases: handler.aliases.iter().map(|&alias| alias.into()).collect(),
            queue: handler.queue.into(),
            events: events.map(|event| event.name.into()).collect(),
            schedule: handler
                .schedule
                .map(|schedule| format!("{} {}", schedule.cron, schedule.time_zone)),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.aliases.iter().chain([&self.id])
    }
}

fn reference(path: String) -> Value {
    json!({ "$ref": path })
}

pub(crate) fn asyncapi(title: &str, described: Described, handlers: &[&Handler]) -> Value {
    let (mut channels, mut messages) = (json!({}), Map::new());
    for (record, payload) in described.events {
        let (name, version) = (record.name, record.version);
        // Each crate may have a type of its own for one event.
        let mut key = format!("{name}.v{version}");
        while messages.contains_key(&key) {
            key.push('_');
        }
        channels[name]["address"] = name.into();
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
    let (mut operations, mut schedules) = (Map::new(), Vec::new());
    for subscriber in handlers.iter().map(|handler| Subscriber::of(handler)) {
        // An operation has one channel.
        for event in &subscriber.events {
            let key = match subscriber.events.len() {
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
        }
    }
    json!({
        "asyncapi": "3.0.0",
        "info": { "title": title, "version": "1" },
        "defaultContentType": "application/json",
        "channels": channels,
        "operations": operations,
        "components": { "messages": messages, "schemas": described.definitions },
        "x-schedules": schedules,
    })
}

/// What a check needs of a document.
pub(crate) struct Catalog {
    pub(super) messages: Vec<Message>,
    pub(super) subscribers: BTreeSet<Subscriber>,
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
        }
        #[derive(Deserialize)]
        struct Operation {
            #[serde(rename = "x-handler")]
            handler: Subscriber,
        }
        #[derive(Deserialize)]
        struct Components {
            messages: BTreeMap<String, Message>,
            schemas: Map<String, Value>,
        }
        let version = document["asyncapi"].as_str().unwrap_or_default();
        ensure!(version.starts_with("3."), "it is not the AsyncAPI 3 that `catalog` prints");
        let Document { operations, components, schedules } =
            Document::deserialize(document).context("it is not as `catalog` printed it")?;
        Ok(Self {
            messages: components.messages.into_values().collect(),
            subscribers: operations
                .into_values()
                .map(|operation| operation.handler)
                .chain(schedules)
                .collect(),
            definitions: components.schemas,
        })
    }
}
