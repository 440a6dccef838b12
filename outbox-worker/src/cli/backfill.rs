//! `backfill`.

use anyhow::{Context, ensure};
use serde_json::json;

use super::arguments::BackfillOptions;
use super::inspect::named;
use super::output::{Output, Progress, counted};
use crate::store::{Backfill, Store};

pub(super) async fn run(
    store: &Store,
    options: BackfillOptions,
    output: Output,
) -> anyhow::Result<()> {
    let BackfillOptions { handler, since, dry_run } = options;
    let named = named(store, &handler).await?;
    let subscribed = named.iter().find(|named| named.routes > 0).with_context(|| {
        format!("handler {handler:?} takes no events: it is retired, or runs on a schedule")
    })?;

    let mut backfill = store.begin_backfill(subscribed.subscription, since, dry_run).await?;
    if backfill.resumed {
        eprintln!(
            "resuming an interrupted backfill, with {} to go",
            counted(backfill.events, "event")
        );
    }
    let mut progress = Progress::default();
    while store
        .continue_backfill(&mut backfill)
        .await
        .context("the backfill stopped; run it again to resume")?
    {
        progress.show(backfill.replayed + backfill.skipped, backfill.events, "events");
    }

    let Backfill { replayed, skipped, revived, resumed, replaced, .. } = backfill;
    ensure!(!replaced, "another backfill of this handler began, and took this one's place");
    if subscribed.ordered && skipped + revived > 0 && replayed > revived {
        eprintln!(
            "warning: this handler is ordered, and its open and dead jobs run before the replays of \
             older events; to end on each key's newest, backfill again once they are done"
        );
    }
    let result =
        json!({ "replayed": replayed, "skipped": skipped, "resumed": resumed, "dry_run": dry_run });
    output.show(&result, |_| {
        let [replay, skip] =
            if dry_run { ["would replay", "skip"] } else { ["replaying", "skipping"] };
        format!(
            "{replay} {}, and {skip} {skipped} whose job is still open",
            counted(replayed, "event")
        )
    })
}
