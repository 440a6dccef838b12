//! `pause` and `resume`.

use serde_json::json;

use super::arguments::Target;
use super::output::{Output, inert};
use crate::admin::{self, Admin};

pub(super) async fn set(
    admin: &Admin,
    target: Target,
    paused: bool,
    output: Output,
) -> anyhow::Result<()> {
    let (kind, name) = match &target {
        Target { handler: Some(id), .. } => ("handler", id.trim()),
        Target { queue, .. } => ("queue", queue.as_deref().unwrap_or_default().trim()),
    };
    let target =
        if kind == "handler" { admin::Target::handler(name) } else { admin::Target::queue(name) };
    let held_back = if paused {
        admin.pause(target).await?;
        Vec::new()
    } else {
        admin.resume(target).await?.still_paused().to_vec()
    };
    output.show(&json!({ kind: name, "paused": paused, "still_paused": held_back }), |_| {
        let mut text = format!("{} {kind} {name}", if paused { "paused" } else { "resumed" });
        if !held_back.is_empty() {
            let flag = if kind == "handler" { "--queue" } else { "--handler" };
            text += &format!("; still paused until `resume {flag}`: {}", held_back.join(", "));
        }
        inert(&text)
    })
}
