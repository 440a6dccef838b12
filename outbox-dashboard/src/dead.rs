//! Dead letters: jobs by cause, and events by type.

use axum::extract::{Query, State};
use maud::{Markup, html};
use outbox_core::Priority;
use outbox_engine::admin::{DeadEventType, DeadJob, DeadJobCause, EventState, Page};
use outbox_engine::phrases::{age, unusual_priority};
use serde::{Deserialize, Serialize};

use crate::App;
use crate::choice::{Choice, millis};
use crate::frame::{Answer, Problem, page};
use crate::parts::{
    count_cell, empty, event_link, handler_link, key_link, link, linked_count_cell, number, pager,
    shortened, table, time,
};
use crate::tenants::tenant_link;

pub(super) const PAGE_SIZE: usize = 25;
const KINDS_SHOWN: usize = 50;

#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Options {
    handler: Option<String>,
    cause: Option<String>,
    tenant: Option<String>,
    page: Option<usize>,
}

/// The page with this number, from 1, and one more item to tell whether another follows.
pub(super) fn page_and_one(number: usize) -> Page {
    Page::new(number.saturating_sub(1).saturating_mul(PAGE_SIZE), PAGE_SIZE + 1)
}

pub(super) async fn show(State(app): State<App>, Query(options): Query<Options>) -> Answer {
    let Options { handler, cause, tenant, .. } = options.clone();
    let dead =
        Choice { handler, cause, tenant: tenant.clone(), ..Choice::default() }.jobs(&app.admin);
    let current = options.page.unwrap_or(1).max(1);
    let causes = dead
        .causes()
        .await
        .map_err(|error| Problem::about_handler(options.handler.as_deref(), error))?;
    let jobs =
        if causes.is_empty() { Vec::new() } else { dead.list(page_and_one(current)).await? };
    let is_narrowed = options.handler.is_some() || options.cause.is_some();
    let types = match is_narrowed {
        true => Vec::new(),
        false => {
            Choice { tenant: tenant.clone(), ..Choice::default() }
                .events(&app.admin)
                .types()
                .await?
        }
    };

    let content = html! {
        div.heading {
            h1 { "Dead letters" @if let Some(handler) = &options.handler { " of " (handler_link(handler)) } @if let Some(tenant) = &tenant { " for " (tenant_link(tenant)) } }
            @if is_narrowed || tenant.is_some() { a href="dead" { "Show all" } }
        }
        @if causes.is_empty() {
            (empty("No dead jobs", "A job that runs out of attempts waits here until you retry or discard it."))
        } @else {
            h2 { "Jobs by cause (" (number(causes.iter().map(DeadJobCause::jobs).sum())) ")" }
            (table("Causes", &["Handler", ">Jobs", "Cause", "Latest"], html! {
                @for cause in causes.iter().take(KINDS_SHOWN) { (cause_row(cause, tenant.clone(), app.read_only)) }
            }))
            (left_out(causes.len(), "causes", "dead list --causes"))
        }
        @if !types.is_empty() {
            h2 { "Events that no handler takes (" (number(types.iter().map(DeadEventType::events).sum())) ")" }
            (table("Unhandled events", &["Type", ">Events", "Latest"], html! {
                @for dead in types.iter().take(KINDS_SHOWN) { (type_row(dead, tenant.clone(), app.read_only)) }
            }))
            (left_out(types.len(), "types", "dead list --events --causes"))
        }
        @if !causes.is_empty() {
            h2 { "Jobs, oldest first" }
            (listed(&jobs, app.read_only))
            (pager(current, jobs.len() > PAGE_SIZE, |page| link("dead", Options { page: Some(page), ..options.clone() })))
        }
    };
    Ok(page("dead", "Dead letters", content))
}

fn left_out(kinds: usize, what: &str, command: &str) -> Markup {
    html! { @if kinds > KINDS_SHOWN {
        p.quiet { "These are the commonest " (KINDS_SHOWN) " of " (number(kinds as u64)) " " (what) ". " code { (command) } " lists them all." }
    } }
}

fn cause_row(cause: &DeadJobCause, tenant: Option<String>, read_only: bool) -> Markup {
    let (handler, text) = (cause.handler_id(), cause.cause());
    let choice = Choice {
        handler: Some(handler.to_owned()),
        cause: Some(text.to_owned()),
        tenant,
        ..Choice::default()
    };
    let shown = Choice { shown: millis(cause.last_death()), ..choice.clone() };
    html! { tr {
        th scope="row" { (handler_link(handler)) }
        (linked_count_cell("Jobs", cause.jobs(), "plain", &link("dead", choice)))
        td.text.error { (text) }
        td { div.beside.apart { (age(cause.since_latest())) " ago" @if !read_only { (shown.buttons(&format!("all of {handler}: {text}"))) } } }
    } }
}

fn type_row(dead: &DeadEventType, tenant: Option<String>, read_only: bool) -> Markup {
    let (name, state) = (dead.event_type(), EventState::Dead.to_string());
    let list = link(
        "events",
        [("type", Some(name)), ("state", Some(&state)), ("tenant", tenant.as_deref())],
    );
    let (events, event_type, shown) =
        (Some("all".into()), Some(name.to_owned()), millis(dead.last_death()));
    let choice = Choice { events, event_type, tenant, shown, ..Choice::default() };
    html! { tr {
        th scope="row" { a href=(list) { (name) } }
        (count_cell("Events", dead.events()))
        td { div.beside.apart { (time(dead.last_death())) @if !read_only { (choice.buttons(&format!("all unhandled {name}"))) } } }
    } }
}

/// A [page](page_and_one) of dead jobs.
pub(super) fn listed(jobs: &[DeadJob], read_only: bool) -> Markup {
    let rows = html! { @for job in jobs.iter().take(PAGE_SIZE) { tr {
        th scope="row" {
            a href=(event_link(job.event_id())) { (job.event_type()) }
            small { (job.handler_id()) }
            (labels(job.key(), job.tenant(), job.priority()))
        }
        (count_cell("Attempts", job.attempts()))
        td.text.error { (shortened(job.error(), 300)) }
        td { div.beside.apart {
            (time(job.died_at()))
            @if !read_only { (Choice::of_job(job.job_id(), Some(job.died_at())).buttons(job.job_id())) }
        } }
    } } };
    table("Jobs", &["Event", ">Attempts", "Error", "Died"], rows)
}

/// A line each for a key, a tenant and an unusual priority.
pub(super) fn labels(key: Option<&str>, tenant: Option<&str>, priority: Priority) -> Markup {
    html! {
        @if let Some(key) = key { small { "key " (key_link(key)) } }
        @if let Some(tenant) = tenant { small { "tenant " (tenant_link(tenant)) } }
        @if let Some(priority) = unusual_priority(priority) { small { (priority) " priority" } }
    }
}
