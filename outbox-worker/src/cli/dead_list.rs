//! `dead list`.

use std::num::NonZeroUsize;

use super::arguments::ListOptions;
use super::output::{Output, age, table};
use crate::store::{Cause, Page, Store};

const PAGE_SIZE: usize = 50;
/// Above a page of jobs. `--causes` lists all.
const CAUSES_SHOWN: usize = 10;

pub(super) async fn list(
    store: &Store,
    options: ListOptions,
    output: Output,
) -> anyhow::Result<()> {
    let number = options.page.map_or(1, NonZeroUsize::get);
    let page = match (options.limit, options.page) {
        (None, None) if output.json => Page::ALL,
        (limit, _) => Page::numbered(number, limit.map_or(PAGE_SIZE, NonZeroUsize::get)),
    };
    let footer = |shown: usize, total: i64| match page.skip.saturating_add(shown) {
        end if shown > 0 && (end as i64) < total => {
            format!("\n\n{} to {end} of {total}; --page {} has the next", page.skip + 1, number + 1)
        }
        _ => String::new(),
    };
    let none =
        |things| format!("no dead {things}{}", if number > 1 { " on this page" } else { "" });

    if options.events {
        let filter = options.filter.of_events();
        if options.causes {
            return output.show(&store.dead_types(&filter).await?, |types| {
                let rows = types.iter().map(|one| [one.events.to_string(), one.event_type.clone()]);
                if types.is_empty() { none("events") } else { table(["EVENTS", "TYPE"], rows) }
            });
        }
        let total = store.count_dead_events(&filter).await?;
        return output.show(&store.dead_events(&filter, page).await?, |events| {
            if events.is_empty() {
                return none("events");
            }
            let rows = events
                .iter()
                .map(|event| [&event.event_id, &event.event_type, &event.error].map(String::clone));
            table(["EVENT", "TYPE", "ERROR"], rows) + &footer(events.len(), total)
        });
    }
    let filter = options.filter.of_jobs(store).await?;
    if options.causes {
        let text = |causes: &Vec<Cause>| {
            if causes.is_empty() { none("jobs") } else { causes_table(causes) }
        };
        return output.show(&store.causes(&filter).await?, text);
    }
    let (causes, total) = match output.json {
        true => (Vec::new(), 0),
        false => (store.causes(&filter).await?, store.count_dead_jobs(&filter).await?),
    };
    output.show(&store.dead_jobs(&filter, page).await?, |jobs| {
        if jobs.is_empty() {
            return none("jobs");
        }
        let mut text = causes_table(&causes[..causes.len().min(CAUSES_SHOWN)]);
        if causes.len() > CAUSES_SHOWN {
            text += &format!("\n--causes lists all {}", causes.len());
        }
        let rows = jobs.iter().map(|job| {
            [job.job_id.clone(), job.attempts.to_string(), format!("{:.200}", job.error)]
        });
        text + "\n\n" + &table(["JOB", "ATTEMPTS", "ERROR"], rows) + &footer(jobs.len(), total)
    })
}

fn causes_table(causes: &[Cause]) -> String {
    let row = |cause: &Cause| {
        [
            cause.jobs.to_string(),
            cause.handler_id.clone(),
            age(cause.latest_ms) + " ago",
            cause.cause.clone(),
        ]
    };
    table(["JOBS", "HANDLER", "LATEST", "CAUSE"], causes.iter().map(row))
}
