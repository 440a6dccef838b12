//! `backfill`.

use serde_json::json;

use super::arguments::BackfillOptions;
use super::output::{Output, Progress, counted};
use crate::admin::Admin;

pub(super) async fn run(
    admin: &Admin,
    options: BackfillOptions,
    output: Output,
) -> anyhow::Result<()> {
    let BackfillOptions { handler, since, dry_run } = options;
    let (mut progress, mut is_first) = (Progress::default(), true);
    let backfill = admin.backfill(handler, since).dry_run(dry_run).on_progress(|report| {
        if std::mem::take(&mut is_first) && report.resumed() {
            let events = counted(report.total(), "event");
            eprintln!("resuming an interrupted backfill, with {events} to go");
        }
        progress.show(report.replayed() + report.skipped(), report.total(), "events");
    });
    let report = backfill.await?;

    let (replayed, skipped, resumed) = (report.replayed(), report.skipped(), report.resumed());
    if report.may_be_out_of_order() {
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
