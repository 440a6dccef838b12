//! What became of one event.

use axum::extract::{Query, State};
use axum::http::StatusCode;
use maud::{Markup, html};
use outbox_engine::ErrorKind;
use outbox_engine::admin::{EventStatus, JobInfo, JobState};
use outbox_engine::phrases::{readable_json, unusual_priority};
use serde::Deserialize;

use crate::App;
use crate::choice::{Choice, millis};
use crate::events::listed;
use crate::frame::{Answer, Problem, page};
use crate::parts::{
    badge, count_cell, empty, facts, handler_link, key_link, link, number, table, time,
};
use crate::tenants::tenant_link;

pub(super) const MAX_PAYLOAD_CHARS: usize = 64 << 10;

#[derive(Deserialize)]
pub(super) struct Named {
    #[serde(default, alias = "q")]
    id: String,
}

pub(super) async fn show(State(app): State<App>, Query(Named { id }): Query<Named>) -> Answer {
    let details = app.admin.event(id).max_payload_chars(MAX_PAYLOAD_CHARS).await;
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
    let chain = details.correlation_id().unwrap_or(event.event_id());
    let known = [
        ("Id", Some(html! { (event.event_id()) })),
        ("Error", text(details.last_error())),
        ("Version", Some(html! { (details.version()) })),
        ("Published", Some(time(event.created_at()))),
        ("Due", (details.due_at() > event.created_at()).then(|| time(details.due_at()))),
        (ended, details.processed_at().map(time)),
        ("Tenant", event.tenant().map(tenant_link)),
        ("Priority", text(unusual_priority(event.priority()))),
        ("Key", event.key().map(key_link)),
        ("Dedupe key", text(details.dedupe_key())),
        ("Debounce key", text(details.debounce_key())),
        ("Came from", text(details.received_from())),
        (
            "Correlation",
            Some(html! { a href=(link("events", [("correlation", chain)])) { (chain) } }),
        ),
        ("Caused by", text(event.causation_id())),
        ("Headers", text(details.headers())),
    ];
    let content = html! {
        div.heading {
            h1 { (event.event_type()) " " (badge(event.state())) }
            @if event.status() == EventStatus::Dead && !app.read_only {
                @let (id, shown) = (Some(event.event_id().to_owned()), details.processed_at().and_then(millis));
                (Choice { event: id, shown, ..Choice::default() }.buttons("this event"))
            }
        }
        div.pair {
            (facts(known))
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
        @if handlers.iter().any(|job| !job.failures().is_empty()) {
            h2 { "Failed attempts" }
            (table("Failed attempts", &["Handler", ">Attempt", "Error", "At"], html! {
                @for job in handlers { @for failure in job.failures() { tr {
                    td.text { (job.handler_id()) }
                    (count_cell("Attempt", failure.attempt()))
                    td.text.error { (failure.error()) }
                    td { (time(failure.failed_at())) }
                } } }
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
        th scope="row" { (handler_link(job.handler_id())) }
        td {
            div.beside {
                (badge(job.state()))
                @if job.state() == JobState::Dead && !read_only {
                    (Choice::of_job(job.job_id(), job.died_at()).buttons(job.handler_id()))
                }
            }
            @if let Some(next) = job.next_run_at() { small { "next at " (time(next)) } }
        }
        (count_cell("Failures", job.attempts()))
        td.text.error { (job.error().unwrap_or_default()) }
    } }
}
