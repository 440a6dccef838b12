//! Finding an event, and its story.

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
use crate::phrases::readable_json;
use crate::store::{EventSummary, JobState, Story, event_of};

const PAYLOAD_CHARACTERS: i32 = 64 << 10;
const MOST_LISTED: u32 = 50;

#[derive(Deserialize)]
pub(super) struct Search {
    #[serde(default, alias = "id")]
    q: String,
}

pub(super) async fn search(
    State(app): State<App>,
    Query(Search { q }): Query<Search>,
) -> Answer<Response> {
    let mut found = app.store.find_events(&q, MOST_LISTED).await?;
    if found.events.is_empty() && q.trim() != q {
        found = app.store.find_events(q.trim(), MOST_LISTED).await?;
    }
    let events = found.events;
    if let [event] = &events[..]
        && event_of(&q).is_some()
    {
        return Ok(Redirect::to(&event_link(&event.event_id)).into_response());
    }
    let content = html! {
        h1 { @if q.is_empty() { "Newest events" } @else { "Events for “" (q) "”" } }
        @if !events.is_empty() {
            (listed("Events", &events))
            @if found.more { p.quiet { "These are the newest " (MOST_LISTED) ". " code { "event find --limit" } " lists more." } }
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
        th scope="row" { a href=(event_link(&event.event_id)) { (event.event_type) } small { (event.event_id) } }
        td { (badge(&event.status)) }
        td.text { @if let Some(key) = &event.key { a href=(link("events", [("q", key)])) { (key) } } }
        td { (time(event.created_at)) }
    } } };
    table(label, &["Event", "Status", "Key", "Published"], rows)
}

pub(super) async fn story(State(app): State<App>, Query(Search { q }): Query<Search>) -> Answer {
    let story = match event_of(&q) {
        Some(id) => app.store.story(id, PAYLOAD_CHARACTERS).await?,
        None => None,
    };
    let why = "It is past its retention, was erased or cancelled, or never committed.";
    let story = story.ok_or(Problem::new(StatusCode::NOT_FOUND, "No such event is kept", why))?;
    let Story { event, details, handlers, caused_by, caused, caused_total } = &story;
    let text = |value: &Option<String>| value.as_ref().map(|value| html! { (value) });
    let facts = [
        ("Id", Some(html! { (event.event_id) })),
        ("Error", text(&details.last_error)),
        ("Version", Some(html! { (details.version) })),
        ("Published", Some(time(event.created_at))),
        ("Due", (details.due_at > event.created_at).then(|| time(details.due_at))),
        ("Relayed", details.processed_at.map(time)),
        (
            "Key",
            event.key.as_ref().map(|key| html! { a href=(link("events", [("q", key)])) { (key) } }),
        ),
        ("Dedupe key", text(&details.dedupe_key)),
        ("Correlation", text(&details.correlation_id)),
        ("Caused by", text(&event.causation_id)),
        ("Headers", text(&details.headers)),
    ];
    let content = html! {
        div.heading {
            h1 { (event.event_type) " " (badge(&event.status)) }
            @if event.status == "dead" && !app.read_only {
                (buttons(&Choice { event: Some(event.event_id.clone()), ..Choice::default() }, "this event"))
            }
        }
        div.pair {
            dl.card { @for (name, value) in facts { @if let Some(value) = value { dt { (name) } dd { (value) } } } }
            pre.card.scroll role="region" aria-label="Payload" tabindex="0" { (readable_json(&details.payload)) }
        }
        @if details.payload.len() < details.payload_bytes {
            p.quiet { "This is the start of " (number(details.payload_bytes as i64)) " bytes. " code { "event show" } " prints them all." }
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
        @if *caused_total > caused.len() { p.quiet { "And " (caused_total - caused.len()) " more." } }
    };
    Ok(page("events", &event.event_type, content))
}

fn job_row(job: &JobState, read_only: bool) -> Markup {
    html! { tr {
        th scope="row" { (job.handler_id) }
        td {
            div.beside {
                (badge(job.state))
                @if job.state == "dead" && !read_only {
                    (buttons(&Choice { job: Some(job.job_id.clone()), ..Choice::default() }, &job.handler_id))
                }
            }
            @if let Some(next) = job.next_run_at { small { "next at " (time(next)) } }
        }
        (count_cell(job.attempts))
        td.text.error { (job.error.as_deref().unwrap_or_default()) }
    } }
}
