//! Processes, lists of their instances, and one instance's page.

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Redirect;
use maud::{Markup, html};
use outbox_engine::admin::{InstanceDetails, InstanceStatus, InstanceSummary, Page, ProcessInfo};
use outbox_engine::phrases::readable_json;
use outbox_engine::{Error, ErrorKind};
use serde::{Deserialize, Serialize};

use crate::App;
use crate::choice::Choice;
use crate::frame::{Answer, Problem, page};
use crate::notice::{Notice, Switched};
use crate::parts::{
    badge, empty, event_link, facts, figure_cell, key_link, link, linked_count_cell, pager, table,
    time,
};
use crate::story::MAX_PAYLOAD_CHARS;
use crate::tenants::tenant_link;

const PAGE_SIZE: usize = 50;

#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Listing {
    process: Option<String>,
    only: Option<Only>,
    page: Option<u16>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Only {
    Open,
    Waiting,
    Stuck,
    Idle,
}

/// An instance. A form has it in its address, where no browser changes its line breaks.
#[derive(Deserialize, Serialize)]
pub(super) struct Named {
    process: String,
    id: String,
}

fn instance_link(path: &str, instance: &InstanceSummary) -> String {
    link(path, [("process", instance.process()), ("id", instance.id())])
}

fn problem(error: Error) -> Problem {
    match error.kind() {
        ErrorKind::NotFound => Problem::new(StatusCode::NOT_FOUND, "Not found", error.to_string()),
        ErrorKind::InvalidInput => {
            Problem::new(StatusCode::CONFLICT, "Nothing was changed", error.to_string())
        }
        _ => error.into(),
    }
}

pub(super) fn counts(processes: &[ProcessInfo]) -> Markup {
    let rows = html! { @for process in processes { tr {
        @let list = |only| link("processes", Listing { process: Some(process.name().into()), only, page: None });
        th scope="row" { a href=(list(None)) { (process.name()) } }
        (linked_count_cell("Open", process.open(), "plain", &list(Some(Only::Open))))
        (linked_count_cell("Not started", process.waiting(), "plain", &list(Some(Only::Waiting))))
        (linked_count_cell("Stuck", process.stuck(), "bad", &list(Some(Only::Stuck))))
        (linked_count_cell("Idle", process.idle(), "plain", &list(Some(Only::Idle))))
    } } };
    table("Processes", &["Process", ">Open", ">Not started", ">Stuck", ">Idle"], rows)
}

pub(super) fn steps(process: &ProcessInfo) -> Markup {
    let rows = html! { @for step in process.steps() { tr {
        th scope="row" { (step.method()) }
        td { (step.kind()) }
        td { (step.trigger()) @if let Some(target) = step.on_dead() { ", dead in " (target) } }
    } } };
    table(&format!("Steps of {}", process.name()), &["Step", "Kind", "Event or timer"], rows)
}

fn status(instance: &InstanceSummary) -> Markup {
    html! { (badge(instance.status().as_str())) @if instance.is_stuck() { " " (badge("stuck")) } }
}

pub(super) fn listed(instances: &[InstanceSummary]) -> Markup {
    let rows = html! { @for instance in instances { tr {
        td.text { a href=(instance_link("instance", instance)) { (instance.process()) " " bdi { (instance.id()) } } }
        td { (status(instance)) }
        td.text { (instance.outcome().unwrap_or_default()) }
        td { (time(instance.status_since())) }
    } } };
    table("Instances", &["Instance", "Status", "Outcome", "Since"], rows)
}

pub(super) async fn list(State(app): State<App>, Query(listing): Query<Listing>) -> Answer {
    let all = listing.process.iter().fold(app.admin.instances(), |all, name| all.process(name));
    let (chosen, heading) = match listing.only {
        None => (all, "Newest instances"),
        Some(Only::Open) => (all.status(InstanceStatus::Open), "Open instances"),
        Some(Only::Waiting) => {
            (all.status(InstanceStatus::Waiting), "Ids that events wait for the start of")
        }
        Some(Only::Stuck) => (all.stuck(), "Instances that have a dead job"),
        Some(Only::Idle) => (all.idle(), "Open instances with no timer, and no event for a day"),
    };
    let number = listing.page.unwrap_or(1).max(1);
    let found = chosen
        .list(Page::new(usize::from(number - 1) * PAGE_SIZE, PAGE_SIZE + 1))
        .await
        .map_err(problem)?;
    let processes = app.admin.processes().await?;
    let content = html! {
        h1 { "Processes" }
        @if processes.is_empty() && found.is_empty() {
            (empty("No process is recorded", "One appears here when a worker that has a #[process] runs or migrates."))
        } @else {
            (counts(&processes))
            h2 { (heading) @if let Some(name) = &listing.process { " · " (name) } }
            @if found.is_empty() { (empty("None is kept", "To find one by its id, use the search above.")) }
            @else { (listed(&found[..found.len().min(PAGE_SIZE)])) }
            (pager(number.into(), found.len() > PAGE_SIZE, |page| link("processes", Listing { page: page.try_into().ok(), ..listing.clone() })))
        }
    };
    Ok(page("processes", "Processes", content))
}

pub(super) async fn show(State(app): State<App>, Query(named): Query<Named>) -> Answer {
    let details = app.admin.instance(&named.process, &named.id).await.map_err(problem)?;
    let instance = details.summary();
    let is_open = instance.status() == InstanceStatus::Open;
    let waits_for = Some(details.waits_for().join(", ")).filter(|types| !types.is_empty());
    let known = [
        ("Since", Some(time(instance.status_since()))),
        ("Outcome", instance.outcome().map(|outcome| html! { (outcome) })),
        ("Waits for", waits_for.map(|types| html! { (types) })),
        ("Tenant", instance.tenant().map(tenant_link)),
        ("Key", details.key().map(key_link)),
        ("State version", details.state().map(|_| html! { (details.version()) })),
    ];
    let content = html! {
        div.heading {
            h1 { (instance.process()) " " bdi { (instance.id()) } " " (status(instance)) }
            @if is_open && !app.read_only { a.button data-asks href=(instance_link("cancel", instance)) { "Cancel" } }
        }
        div.pair {
            (facts(known))
            @if let Some(state) = details.state() {
                @let shown = &state[..state.floor_char_boundary(MAX_PAYLOAD_CHARS)];
                pre.card.scroll role="region" aria-label="State" tabindex="0" {
                    (readable_json(shown)) @if shown.len() < state.len() { "\n… `process show` prints the rest" }
                }
            }
        }
        (under_way(&details, app.read_only))
        @if !details.history().is_empty() {
            h2 { "History" }
            (table("History", &[">Number", "At", "Kind", "Event", "Step"], html! { @for entry in details.history() { tr {
                (figure_cell("Number", entry.number()))
                td { (time(entry.at())) }
                td { (badge(entry.kind().as_str().replace('_', " "))) }
                td { a href=(event_link(entry.event_id())) { @if entry.name().is_empty() { "request to cancel" } @else { (entry.name()) } } }
                td { (entry.step().unwrap_or_default()) }
            } } }))
        }
    };
    Ok(page("processes", &format!("{} {}", instance.process(), instance.id()), content))
}

fn under_way(details: &InstanceDetails, read_only: bool) -> Markup {
    html! {
        @if !details.pending().is_empty() {
            h2 { "Events that are not done" }
            (table("Events that are not done", &["Event", "State", "Last error"], html! { @for job in details.pending() { tr {
                th scope="row" { a href=(event_link(job.event_id())) { (job.name()) } }
                td {
                    div.beside {
                        (badge(job.state()))
                        @if job.state() == "dead" && !read_only {
                            (Choice::of_job(job.job_id(), None).buttons(job.name()))
                        }
                    }
                    @if let Some(due) = job.due_at() { small { "until " (time(due)) } }
                }
                td.text.error { (job.error().unwrap_or_default()) }
            } } }))
        }
        @if !details.timers().is_empty() {
            h2 { "Timers" }
            (table("Timers", &["Timer", "Due"], html! { @for timer in details.timers() { tr {
                th scope="row" { (timer.name()) }
                td { @if let Some(due) = timer.due_at() { (time(due)) } @else { "Never: its event is gone" } }
            } } }))
        }
    }
}

pub(super) async fn confirm_cancel(State(app): State<App>, Query(named): Query<Named>) -> Answer {
    if app.read_only {
        return Err(Problem::nothing_changed("This dashboard is read-only."));
    }
    let content = html! {
        form.card.empty method="post" action=(link("cancel", &named)) {
            h1 { "Cancel " (named.process) " " bdi { (named.id) } "?" }
            p { "Its " code { "on_cancel" } " step runs and its timers stop. This cannot be undone." }
            div.beside { a.button data-keeps href=(link("instance", &named)) { "Keep" } button.danger { "Cancel the instance" } }
        }
    };
    Ok(page("processes", "Cancel", content).still())
}

pub(super) async fn cancel(State(app): State<App>, Query(named): Query<Named>) -> Answer<Redirect> {
    let event = app.admin.cancel_instance(&named.process, &named.id).await.map_err(problem)?;
    tracing::info!(
        process = named.process,
        event,
        "asked from the dashboard to cancel an instance"
    );
    Ok(Notice { now: Some(Switched::Cancelling), ..Notice::default() }
        .tell_at(&link("instance", named)))
}
