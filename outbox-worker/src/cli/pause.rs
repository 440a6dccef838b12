//! `pause` and `resume`.

use anyhow::bail;
use serde_json::json;

use super::arguments::Target;
use super::output::{Output, inert};
use crate::admin::{self, Admin};

pub(super) async fn set(
    admin: &Admin,
    Target { handler, queue, tenant }: Target,
    paused: bool,
    output: Output,
) -> anyhow::Result<()> {
    let handlers: Vec<&str> = handler.iter().map(|id| id.trim()).collect();
    // The last of each is the flags of the pause that may still hold a handler afterwards.
    let (target, mut report, name, other) =
        match (&tenant, queue.as_deref().map(str::trim), &handlers[..]) {
            (Some(tenant), _, []) => (
                admin::Target::tenant(tenant),
                json!({ "tenant": tenant }),
                format!("tenant {tenant}"),
                "--tenant --handler",
            ),
            (Some(tenant), _, ids) => (
                admin::Target::tenant_at(tenant, ids.iter().copied()),
                json!({ "tenant": tenant, "handlers": ids }),
                format!("tenant {tenant} for {}", ids.join(", ")),
                "--tenant",
            ),
            (None, Some(queue), _) => (
                admin::Target::queue(queue),
                json!({ "queue": queue }),
                format!("queue {queue}"),
                "--handler",
            ),
            (None, None, &[id]) => (
                admin::Target::handler(id),
                json!({ "handler": id }),
                format!("handler {id}"),
                "--queue",
            ),
            (None, None, _) => bail!("--handler can be repeated only with --tenant"),
        };
    let held_back = if paused {
        admin.pause(target).await?;
        Vec::new()
    } else {
        admin.resume(target).await?.still_paused().to_vec()
    };
    report["paused"] = json!(paused);
    report["still_paused"] = json!(held_back);
    output.show(&report, |_| {
        let mut text = format!("{} {name}", if paused { "paused" } else { "resumed" });
        if !held_back.is_empty() {
            text += &format!("; still paused until `resume {other}`: {}", held_back.join(", "));
        }
        inert(&text)
    })
}
