//! `dead list`.

use std::num::NonZeroUsize;

use super::dead_options::ListOptions;
use super::output::{Output, age, table, table_omitting};
use crate::admin::{Admin, DeadJobCause, Page};
use outbox_engine::phrases::unusual_priority;

const PAGE_SIZE: usize = 50;
/// Above a page of jobs. `--causes` lists all.
const CAUSES_SHOWN: usize = 10;
const OPTIONAL_COLUMNS: &[&str] = &["TENANT", "PRIORITY"];

pub(super) async fn list(
    admin: &Admin,
    options: ListOptions,
    output: Output,
) -> anyhow::Result<()> {
    let number = options.page.map_or(1, NonZeroUsize::get);
    let size = match (options.limit, options.page) {
        (None, None) if output.json => usize::MAX,
        (limit, _) => limit.map_or(PAGE_SIZE, NonZeroUsize::get),
    };
    let offset = (number - 1).saturating_mul(size);
    let page = Page::new(offset, size);
    let footer = |shown: usize, total: u64| match offset.saturating_add(shown) {
        end if shown > 0 && (end as u64) < total => {
            format!("\n\n{} to {end} of {total}; --page {} has the next", offset + 1, number + 1)
        }
        _ => String::new(),
    };
    let none =
        |things| format!("no dead {things}{}", if number > 1 { " on this page" } else { "" });

    if options.events {
        let dead = options.filter.events(admin);
        if options.causes {
            return output.show(&dead.types().await?, |types| {
                let rows =
                    types.iter().map(|one| [one.events().to_string(), one.event_type().to_owned()]);
                if types.is_empty() { none("events") } else { table(["EVENTS", "TYPE"], rows) }
            });
        }
        let total = dead.count().await?;
        return output.show(&dead.list(page).await?, |events| {
            if events.is_empty() {
                return none("events");
            }
            let rows = events.iter().map(|event| {
                let tenant = event.tenant().unwrap_or_default();
                let priority = unusual_priority(event.priority()).unwrap_or_default();
                [event.event_id(), event.event_type(), tenant, priority, event.error()]
                    .map(str::to_owned)
            });
            let header = ["EVENT", "TYPE", "TENANT", "PRIORITY", "ERROR"];
            table_omitting(OPTIONAL_COLUMNS, header, rows) + &footer(events.len(), total)
        });
    }
    let dead = options.filter.jobs(admin);
    if options.causes {
        let text = |causes: &Vec<DeadJobCause>| {
            if causes.is_empty() { none("jobs") } else { causes_table(causes) }
        };
        return output.show(&dead.causes().await?, text);
    }
    let (causes, total) = match output.json {
        true => (Vec::new(), 0),
        false => (dead.causes().await?, dead.count().await?),
    };
    output.show(&dead.list(page).await?, |jobs| {
        if jobs.is_empty() {
            return none("jobs");
        }
        let mut text = causes_table(&causes[..causes.len().min(CAUSES_SHOWN)]);
        if causes.len() > CAUSES_SHOWN {
            text += &format!("\n--causes lists all {}", causes.len());
        }
        let rows = jobs.iter().map(|job| {
            [
                job.job_id().to_owned(),
                job.tenant().unwrap_or_default().to_owned(),
                unusual_priority(job.priority()).unwrap_or_default().to_owned(),
                job.attempts().to_string(),
                format!("{:.200}", job.error()),
            ]
        });
        let header = ["JOB", "TENANT", "PRIORITY", "ATTEMPTS", "ERROR"];
        text + "\n\n" + &table_omitting(OPTIONAL_COLUMNS, header, rows) + &footer(jobs.len(), total)
    })
}

fn causes_table(causes: &[DeadJobCause]) -> String {
    let row = |cause: &DeadJobCause| {
        [
            cause.jobs().to_string(),
            cause.handler_id().to_owned(),
            age(cause.since_latest()) + " ago",
            cause.cause().to_owned(),
        ]
    };
    table(["JOBS", "HANDLER", "LATEST", "CAUSE"], causes.iter().map(row))
}
