//! `event show`, `event list` and `event find`.

use std::time::Duration;

use clap::Args;
use serde::Serialize;

use super::arguments::EventAction;
use super::output::{Output, Stored, facts, indented, table};
use crate::admin::{
    Admin, EventDetails, EventSearch, EventState, EventStatus, EventSummary, FoundEvents,
};
use outbox_engine::phrases::{parse_age, readable_json, timestamp, unusual_priority};

#[derive(Args)]
pub(super) struct ListOptions {
    /// Only this type, or those of a pattern such as 'order.*'
    #[arg(long = "type", value_name = "TYPE")]
    event_type: Option<String>,
    /// Only those that are dead, retrying, waiting, delayed, discarded, superseded or done
    #[arg(long)]
    state: Option<EventState>,
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<String>,
    /// Only those of this chain
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// Only those published since then: 2h for two hours ago, or a time in UTC
    #[arg(long, value_parser = parse_age, value_name = "TIME")]
    since: Option<Duration>,
    /// Only those published until then
    #[arg(long, value_parser = parse_age, value_name = "TIME")]
    until: Option<Duration>,
    /// How many to a page
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    /// Which page, from 1
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    page: u32,
}

#[derive(Serialize)]
struct Shown<'s> {
    #[serde(flatten)]
    details: &'s EventDetails,
    headers: Option<Stored<'s>>,
    payload: Stored<'s>,
}

pub(super) async fn act(admin: &Admin, action: EventAction, output: Output) -> anyhow::Result<()> {
    match action {
        EventAction::Show { id } => show(admin, &id, output).await,
        EventAction::List(options) => list(admin, options, output).await,
        EventAction::Find { key, limit } => {
            let found =
                admin.find_events().matching(key.unwrap_or_default()).limit(limit as usize).await?;
            if found.has_more() {
                eprintln!("these are the newest {limit}; a higher --limit lists more");
            }
            output.show(&found.events(), |events| {
                if events.is_empty() { "no kept event matches".into() } else { listed(events) }
            })
        }
    }
}

async fn list(admin: &Admin, options: ListOptions, output: Output) -> anyhow::Result<()> {
    let search = || {
        let mut search = admin.find_events().limit(options.limit as usize);
        search =
            options.event_type.iter().fold(search, |search, name| search.event_type(name.trim()));
        search = options.tenant.iter().fold(search, EventSearch::tenant);
        search = options.correlation_id.iter().fold(search, EventSearch::correlation_id);
        search = options.state.into_iter().fold(search, EventSearch::state);
        search = options.since.into_iter().fold(search, EventSearch::since);
        options.until.into_iter().fold(search, EventSearch::until)
    };
    let mut found = search().await?;
    for page in 1..options.page {
        let Some(next) = found.next() else {
            eprintln!("the last page is {page}");
            found = FoundEvents::default();
            break;
        };
        found = search().after(next).await?;
    }
    if found.has_more() {
        eprintln!("--page {} has older ones", u64::from(options.page) + 1);
    }
    output.show(&found.events(), |events| {
        if events.is_empty() { "no kept event matches".into() } else { listed(events) }
    })
}

async fn show(admin: &Admin, id: &str, output: Output) -> anyhow::Result<()> {
    let details = admin.event(id).await?;
    let (headers, payload) = (details.headers().map(Stored::new), Stored::new(details.payload()));
    output.show(&Shown { details: &details, headers, payload }, |_| describe(&details))
}

fn describe(details: &EventDetails) -> String {
    let (event, handlers) = (details.summary(), details.handlers());
    let (caused_by, caused) = (details.caused_by(), details.caused());
    let ended = if event.status() == EventStatus::Superseded { "superseded" } else { "relayed" };
    let mut text = facts([
        ("event", Some(event.event_id().to_owned())),
        ("type", Some(format!("{}, version {}", event.event_type(), details.version()))),
        ("status", Some(event.status().to_string())),
        ("state", Some(event.state().to_string())),
        ("error", details.last_error().map(str::to_owned)),
        ("published", Some(timestamp(event.created_at()))),
        ("due", (details.due_at() > event.created_at()).then(|| timestamp(details.due_at()))),
        (ended, details.processed_at().map(timestamp)),
        ("tenant", event.tenant().map(str::to_owned)),
        ("priority", unusual_priority(event.priority()).map(str::to_owned)),
        ("key", event.key().map(str::to_owned)),
        ("dedupe key", details.dedupe_key().map(str::to_owned)),
        ("debounce key", details.debounce_key().map(str::to_owned)),
        ("came from", details.received_from().map(str::to_owned)),
        ("correlation", details.correlation_id().map(str::to_owned)),
        ("caused by", event.causation_id().map(str::to_owned)),
        ("headers", details.headers().map(str::to_owned)),
    ]);
    text += &format!("\n\npayload\n{}", indented(&readable_json(details.payload())));

    let jobs = handlers.iter().map(|job| {
        let state = match job.next_run_at() {
            Some(time) => format!("{} until {}", job.state(), timestamp(time)),
            None => job.state().to_string(),
        };
        [
            job.handler_id().to_owned(),
            state,
            job.attempts().to_string(),
            job.error().unwrap_or_default().to_owned(),
        ]
    });
    let jobs = table(["HANDLER", "STATE", "FAILURES", "LAST ERROR"], jobs);
    let failures = Vec::from_iter(handlers.iter().flat_map(|job| {
        job.failures().iter().map(|failure| {
            let (attempt, time) = (failure.attempt().to_string(), timestamp(failure.failed_at()));
            [job.handler_id(), &attempt, &time, failure.error()].map(str::to_owned)
        })
    }));
    for (heading, is_empty, rows) in [
        ("handlers", handlers.is_empty(), jobs),
        (
            "failed attempts",
            failures.is_empty(),
            table(["HANDLER", "ATTEMPT", "AT", "ERROR"], failures),
        ),
        ("what caused it, nearest first", caused_by.is_empty(), listed(caused_by)),
        ("what it caused", caused.is_empty(), listed(caused)),
    ] {
        if !is_empty {
            text += &format!("\n\n{heading}\n{}", indented(&rows));
        }
    }
    let unlisted = details.caused_total().saturating_sub(caused.len() as u64);
    if unlisted > 0 {
        text += &format!("\n  and {unlisted} more");
    }
    text
}

fn listed(events: &[EventSummary]) -> String {
    let row = |event: &EventSummary| {
        [
            event.event_id().to_owned(),
            event.event_type().to_owned(),
            event.state().to_string(),
            timestamp(event.created_at()),
        ]
    };
    table(["EVENT", "TYPE", "STATE", "PUBLISHED"], events.iter().map(row))
}
