//! `catalog` and `catalog check`.

use std::path::Path;

use anyhow::Context;
use outbox_core::engine_api::{described, registered};
use serde_json::{Value, json};

use super::arguments::{CatalogAction, CatalogFormat, CatalogOptions};
use super::output::{CheckFailed, Output, inert, print};
use super::text_file;
use crate::catalog::{Catalog, asyncapi, breaks, mermaid};
use outbox_engine::worker_api::{Settings, check_linked_handlers};

const MAX_FILE_MIB: u64 = 16;

pub(super) fn run(options: CatalogOptions, output: Output) -> anyhow::Result<()> {
    let (handlers, events) = (registered(), described());
    check_linked_handlers()?;
    if let (None, CatalogFormat::Mermaid) = (&options.action, options.format) {
        return output.show(&mermaid(&events, &handlers), String::clone);
    }
    let current = asyncapi(&Settings::default().service, events, &handlers);
    #[cfg(feature = "__brokers")]
    let current = (options.brokers.routed()?.iter())
        .fold(current, |document, broker| crate::catalog::with_routes(document, &**broker));
    let Some(CatalogAction::Check { file }) = options.action else {
        return print(&serde_json::to_string_pretty(&current)?);
    };

    let name = inert(&file.display().to_string());
    let unreadable = || format!("cannot read the catalog {name}");
    let committed = read(&file).with_context(unreadable)?;
    let breaks =
        breaks(&Catalog::read(&committed).with_context(unreadable)?, &Catalog::read(&current)?);
    let up_to_date =
        ["channels", "operations", "components", "x-schedules", "x-reactions", "x-processes"]
            .iter()
            .all(|part| committed[part] == current[part]);
    let result =
        json!({ "compatible": breaks.is_empty(), "up_to_date": up_to_date, "breaks": breaks });
    output.show(&result, |_| {
        let each = breaks.iter().map(|found| format!("{}\n  remedy: {}\n", inert(&found.problem), inert(&found.remedy)));
        match (breaks.is_empty(), up_to_date) {
            (true, true) => format!("compatible with {name}"),
            (true, false) => format!("compatible with {name}, which lacks the latest changes: write it anew with `catalog`"),
            _ => each.collect::<String>() + &format!("If all this is intended, write {name} anew with `catalog`."),
        }
    })?;
    if breaks.is_empty() { Ok(()) } else { Err(CheckFailed.into()) }
}

fn read(file: &Path) -> anyhow::Result<Value> {
    let text = text_file::read(file, MAX_FILE_MIB)?;
    serde_json::from_str(&text).context("it is not the JSON that `catalog` prints")
}
