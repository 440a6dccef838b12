//! A broker's topics, subjects, streams, exchanges and queues, as channels of the AsyncAPI document.

use outbox_engine::worker_api::covers;
use serde_json::{Map, Value, json};

use crate::brokers::Broker;

/// Adds a channel and an operation for each place that a route names.
pub(crate) fn with_routes(mut document: Value, broker: &dyn Broker) -> Value {
    let (name, routes) = (broker.name(), broker.routes());
    for (destination, patterns) in &routes.outbound {
        let is_sent = |event_type: &str| patterns.iter().any(|pattern| covers(pattern, event_type));
        let route = json!({ "events": patterns });
        add(&mut document, name, "send", destination, is_sent, route);
    }
    for inbound in &routes.inbound {
        let is_named = |event_type: &str| inbound.plain_type() == Some(event_type);
        let route = json!({ "plain_json": inbound.plain_type() });
        add(&mut document, name, "receive", inbound.name(), is_named, route);
    }
    document
}

fn add(
    document: &mut Value,
    broker: &str,
    action: &str,
    place: &str,
    carries: impl Fn(&str) -> bool,
    route: Value,
) {
    // The key goes into a reference, where most signs would need escaping.
    let is_plain = |character: char| character.is_ascii_alphanumeric() || ".-_".contains(character);
    let mut key =
        format!("{broker}.{action}.{}", place.replace(|character| !is_plain(character), "_"));
    while document["channels"].get(&key).is_some() {
        key.push('_');
    }
    let known = document["components"]["messages"].as_object().into_iter().flatten();
    let messages: Map<_, _> = known
        .filter(|(_, message)| message["name"].as_str().is_some_and(&carries))
        .map(|(key, _)| (key.clone(), json!({ "$ref": format!("#/components/messages/{key}") })))
        .collect();
    let bindings = match (broker, action) {
        ("kafka", _) => json!({ "kafka": { "topic": place } }),
        ("rabbitmq", "send") => {
            json!({ "amqp": { "is": "routingKey", "exchange": { "name": place } } })
        }
        ("rabbitmq", _) => json!({ "amqp": { "is": "queue", "queue": { "name": place } } }),
        _ => json!({ broker: {} }),
    };
    document["channels"][&key] =
        json!({ "address": place, "messages": messages, "bindings": bindings });
    let channel = json!({ "$ref": format!("#/channels/{key}") });
    document["operations"][&key] =
        json!({ "action": action, "channel": channel, "x-route": route });
}
