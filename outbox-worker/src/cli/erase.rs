//! `erase`.

use anyhow::ensure;
use serde_json::json;

use super::output::{Output, confirm, counted};
use crate::admin::Admin;

pub(super) async fn run(admin: &Admin, key: &str, yes: bool, output: Output) -> anyhow::Result<()> {
    let kept = admin.erase(key).dry_run(true).await?;
    let events = counted(kept, "event");
    ensure!(
        yes || kept == 0 || confirm(&format!("Erase {events} for good?"))? == Some(true),
        "nothing was erased; to erase {events} without being asked, add --yes"
    );
    let erased = admin.erase(key).await?;
    output.show(&json!({ "erased": erased }), |_| format!("erased {}", counted(erased, "event")))
}
