//! `pause` and `resume`.

use anyhow::ensure;
use serde_json::json;

use super::arguments::Target;
use super::inspect::named;
use super::output::{Output, inert};
use crate::store::Store;

pub(super) async fn set(
    store: &Store,
    target: Target,
    paused: bool,
    output: Output,
) -> anyhow::Result<()> {
    let (kind, name) = match &target {
        Target { handler: Some(id), .. } => ("handler", id.trim()),
        Target { queue, .. } => ("queue", queue.as_deref().unwrap_or_default().trim()),
    };
    let is_target = |queue: &String| queue == name;
    let mut held_back = Vec::new();
    if kind == "handler" {
        let ids: Vec<i64> =
            named(store, name).await?.iter().map(|named| named.subscription).collect();
        store.pause_handlers(&ids, paused).await?;
        if !paused {
            held_back = store.paused_among(&ids, None).await?;
        }
    } else {
        let queues = store.queues().await?;
        ensure!(
            queues.iter().any(is_target) || store.paused_queues().await?.iter().any(is_target),
            "no handler is on the queue {name:?}; the queues are: {}",
            queues.join(", ")
        );
        store.pause_queue(name, paused).await?;
        if !paused {
            held_back = store.paused_among(&[], Some(name)).await?;
        }
    }
    output.show(&json!({ kind: name, "paused": paused, "still_paused": held_back }), |_| {
        let mut text = format!("{} {kind} {name}", if paused { "paused" } else { "resumed" });
        if !held_back.is_empty() {
            let flag = if kind == "handler" { "--queue" } else { "--handler" };
            text += &format!("; still paused until `resume {flag}`: {}", held_back.join(", "));
        }
        inert(&text)
    })
}
