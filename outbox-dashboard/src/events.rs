//! Finding an event, and what became of it.

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde::Deserialize;

use super::App;
use super::actions::{Choice, buttons};
use super::page::{
    Answer, Problem, badge, count_cell, empty, event_link, link, number, page, table, time,
};
use super::tenants::tenant_link;
use outbox_engine::ErrorKind;
use outbox_engine::admin::{EventStatus, EventSummary, JobInfo, JobState, Page};
use outbox_engine::phrases::{readable_json, unusual_priority};

pub(super) const MAX_PAYLOAD_CHARS: usize = 64 << 10;
const MAX_LISTED: usize = 50;

#[derive(Deserialize)]
pub(super) struct Search {
    #[serde(default, alias = "id")]
    q: String,
}

pub(super) async fn search(
    State(app): State<App>,
    Query(Search { q }): Query<Search>,
) -> Answer<Response> {
    let find = |text: &str| app.admin.find_events().matching(text).limit(MAX_LISTED);
    let mut found = find(&q).await?;
    if found.events().is_empty() && q.trim() != q {
        found = find(q.trim()).await?;
    }
    let events = found.events();
    if let [event] = events
        && q.to_ascii_lowercase().contains(event.event_id())
    {
        return Ok(Redirect::to(&event_link(event.event_id())).into_response());
    }
    let instances = app.admin.instances().id(q.trim()).list(Page::new(0, MAX_LISTED)).await?;
    let content = html! {
        h1 { @if q.is_empty() { "Newest events" } @else { "Events for “" (q) "”" } }
        @if !instances.is_empty() { h2 { "Instances with this id" } (super::processes::listed(&instances)) h2 { "Events" } }
        @if !events.is_empty() {
            (listed("Events", events))
            @if found.has_more() { p.quiet { "These are the newest " (MAX_LISTED) ". " code { "event find --limit" } " lists more." } }
        } @else if q.is_empty() {
            (empty("No events yet", "An event appears here as soon as its transaction commits."))
        } @else {
            (empty("No kept event matches", "Search by a whole event id, job id, ordering key or dedupe key."))
        }
    };
    Ok(page("events", "Events", content).into_response())
}

fn listed(label: &str, events: &[EventSummary]) -> Markup {
    let rows = html! { @for event in events { tr {
        th scope="row" { a href=(event_link(event.event_id())) { (event.event_type()) } small { (event.event_id()) } }
        td { (badge(event.status())) }
        td.text { @if let Some(key) = event.key() { a href=(link("events", [("q", key)])) { (key) } } }
        td { (time(event.created_at())) }
    } } };
    table(label, &["Event", "Status", "Key", "Published"], rows)
}

pub(super) async fn show(State(app): State<App>, Query(Search { q }): Query<Search>) -> Answer {
    let details = app.admin.event(q).max_payload_chars(MAX_PAYLOAD_CHARS).await;
    let details = details.map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::InvalidInput => {
            let why = "It is past its retention, was erased or cancelled, or never committed.";
            Problem::new(StatusCode::NOT_FOUND, "No such event is kept", why)
        }
        _ => error.into(),
    })?;
    let (event, handlers) = (details.summary(), details.handlers());
    let (caused_by, caused) = (details.caused_by(), details.caused());
    let unlisted = details.caused_total().saturating_sub(caused.len() as u64);
    let text = |value: Option<&str>| value.map(|value| html! { (value) });
    let ended = if event.status() == EventStatus::Superseded { "Superseded" } else { "Relayed" };
    let facts = [
        ("Id", Some(html! { (event.event_id()) })),
        ("Error", text(details.last_error())),
        ("Version", Some(html! { (details.version()) })),
        ("Published", Some(time(event.created_at()))),
        ("Due", (details.due_at() > event.created_at()).then(|| time(details.due_at()))),
        (ended, details.processed_at().map(time)),
        ("Tenant", event.tenant().map(tenant_link)),
        ("Priority", text(unusual_priority(event.priority()))),
        ("Key", event.key().map(|key| html! { a href=(link("events", [("q", key)])) { (key) } })),
        ("Dedupe key", text(details.dedupe_key())),
        ("Debounce key", text(details.debounce_key())),
        ("Correlation", text(details.correlation_id())),
        ("Caused by", text(event.causation_id())),
        ("Headers", text(details.headers())),
    ];
    let content = html! {
        div.heading {
            h1 { (event.event_type()) " " (badge(event.status())) }
            @if event.status() == EventStatus::Dead && !app.read_only {
                (buttons(&Choice { event: Some(event.event_id().to_owned()), ..Choice::default() }, "this event"))
            }
        }
        div.pair {
            dl.card { @for (name, value) in facts { @if let Some(value) = value { dt { (name) } dd { (value) } } } }
            pre.card.scroll role="region" aria-label="Payload" tabindex="0" { (readable_json(details.payload())) }
        }
        @if (details.payload().len() as u64) < details.payload_bytes() {
            p.quiet { "This is the start of " (number(details.payload_bytes())) " bytes. " code { "event show" } " prints them all." }
        }
        h2 { "Handlers" }
        @if handlers.is_empty() {
            (empty("No handler takes this event", "No subscription has its type, and no job of it is open."))
        } @else {
            (table("Handlers", &["Handler", "State", ">Failures", "Last error"], html! {
                @for job in handlers { (job_row(job, app.read_only)) }
            }))
        }
        @for (heading, events) in [("What caused it", caused_by), ("What it caused", caused)] {
            @if !events.is_empty() { h2 { (heading) } (listed(heading, events)) }
        }
        @if unlisted > 0 { p.quiet { "And " (unlisted) " more." } }
    };
    Ok(page("events", event.event_type(), content))
}

fn job_row(job: &JobInfo, read_only: bool) -> Markup {
    html! { tr {
        th scope="row" { (job.handler_id()) }
        td {
            div.beside {
                (badge(job.state()))
                @if job.state() == JobState::Dead && !read_only {
                    (buttons(&Choice { job: Some(job.job_id().to_owned()), ..Choice::default() }, job.handler_id()))
                }
            }
            @if let Some(next) = job.next_run_at() { small { "next at " (time(next)) } }
        }
        (count_cell(job.attempts()))
        td.text.error { (job.error().unwrap_or_default()) }
    } }
}
