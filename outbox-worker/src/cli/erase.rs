//! `erase`.

use anyhow::{bail, ensure};
use serde_json::json;

use super::arguments::EraseOptions;
use super::output::{Output, confirm, counted};
use crate::admin::Admin;

pub(super) async fn run(
    admin: &Admin,
    options: EraseOptions,
    output: Output,
) -> anyhow::Result<()> {
    let erase = || match (&options.key, &options.tenant) {
        (Some(key), None) => Ok(admin.erase(key)),
        (Some(key), Some(tenant)) => Ok(admin.erase(key).tenant(tenant)),
        (None, Some(tenant)) => Ok(admin.erase_tenant(tenant)),
        (None, None) => bail!("name a key, a --tenant, or both"),
    };
    if !options.yes {
        let kept = erase()?.dry_run(true).await?;
        // An instance may have outlived all the events of its key.
        let has_processes =
            admin.handlers().await?.iter().any(|handler| handler.process().is_some());
        let events = counted(kept, "event") + if has_processes { " and any instances" } else { "" };
        ensure!(
            kept == 0 && !has_processes
                || confirm(&format!("Erase {events} for good?"))? == Some(true),
            "nothing was erased; to erase {events} without being asked, add --yes"
        );
    }
    let erased = erase()?.await?;
    output.show(&json!({ "erased": erased }), |_| format!("erased {}", counted(erased, "event")))
}
