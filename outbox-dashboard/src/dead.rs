//! Dead letters, by cause.

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::App;
use super::actions::{Choice, about_handler, buttons};
use super::page::{Answer, count_cell, empty, event_link, link, number, page, table, time};
use super::tenants::tenant_link;
use outbox_core::Priority;
use outbox_engine::admin::{DeadJob, DeadJobCause, Page};
use outbox_engine::phrases::{age, counted, unusual_priority};

const PAGE_SIZE: usize = 25;
const CAUSES_SHOWN: usize = 50;

#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Options {
    handler: Option<String>,
    cause: Option<String>,
    tenant: Option<String>,
    page: Option<usize>,
    /// What the change that led here did.
    #[serde(skip_serializing)]
    retried: Option<u64>,
    #[serde(skip_serializing)]
    discarded: Option<u64>,
}

pub(super) async fn show(State(app): State<App>, Query(options): Query<Options>) -> Answer {
    let Options { handler, cause, tenant, .. } = options.clone();
    let dead =
        Choice { handler, cause, tenant: tenant.clone(), ..Choice::default() }.jobs(&app.admin);
    let number = options.page.unwrap_or(1).max(1);
    let causes =
        dead.causes().await.map_err(|error| about_handler(options.handler.as_deref(), error))?;
    let one_more = Page::new((number - 1).saturating_mul(PAGE_SIZE), PAGE_SIZE + 1);
    let jobs = if causes.is_empty() { Vec::new() } else { dead.list(one_more).await? };
    let is_narrowed = options.handler.is_some() || options.cause.is_some();
    let unhandled =
        if is_narrowed { Markup::default() } else { unhandled(&app, tenant.clone()).await? };

    let turn_to = |number| link("dead", Options { page: Some(number), ..options.clone() });
    let content = html! {
        div.heading {
            h1 { "Dead letters" @if let Some(handler) = &options.handler { " of " (handler) } @if let Some(tenant) = &tenant { " for " (tenant_link(tenant)) } }
            @if is_narrowed || tenant.is_some() { a href="dead" { "Show all" } }
        }
        @for (verb, count) in [("Retried", options.retried), ("Discarded", options.discarded)] {
            @if let Some(count) = count { p.card.notice role="status" { (verb) " " (counted(count, "dead letter")) "." } }
        }
        @if causes.is_empty() {
            (empty("No dead jobs", "A job that runs out of attempts waits here until you retry or discard it."))
        } @else {
            h2 { "By cause" }
            (table("Causes", &["Handler", ">Jobs", "Cause", "Latest"], html! {
                @for cause in causes.iter().take(CAUSES_SHOWN) { (cause_row(cause, tenant.clone(), app.read_only)) }
            }))
            @if causes.len() > CAUSES_SHOWN { p.quiet { "These are the commonest of " (causes.len()) " causes." } }
            h2 { "Jobs, oldest first" }
            (table("Jobs", &["Event", ">Attempts", "Error", "Died"], html! {
                @for job in jobs.iter().take(PAGE_SIZE) { (job_row(job, app.read_only)) }
            }))
            @if number > 1 || jobs.len() > PAGE_SIZE { nav.beside.pages aria-label="Pages" {
                @if number > 1 { a.button href=(turn_to(number - 1)) { "Previous" } }
                span.quiet { "Page " (number) }
                @if jobs.len() > PAGE_SIZE { a.button href=(turn_to(number + 1)) { "Next" } }
            } }
        }
        (unhandled)
    };
    Ok(page("dead", "Dead letters", content))
}

fn cause_row(cause: &DeadJobCause, tenant: Option<String>, read_only: bool) -> Markup {
    let choice = Choice {
        handler: Some(cause.handler_id().to_owned()),
        cause: Some(cause.cause().to_owned()),
        tenant,
        ..Choice::default()
    };
    html! { tr {
        th scope="row" { a href=(link("dead", &choice)) { (cause.handler_id()) } }
        (count_cell(cause.jobs()))
        td.text.error { (cause.cause()) }
        td { div.beside.apart { (age(cause.since_latest())) " ago" @if !read_only { (buttons(&choice, &format!("all of {}", cause.handler_id()))) } } }
    } }
}

fn job_row(job: &DeadJob, read_only: bool) -> Markup {
    let choice = Choice { job: Some(job.job_id().to_owned()), ..Choice::default() };
    html! { tr {
        th scope="row" { a href=(event_link(job.event_id())) { (job.event_type()) } small { (job.handler_id()) } (labels(job.tenant(), job.priority())) }
        (count_cell(job.attempts()))
        td.text.error { (format!("{:.300}", job.error())) }
        td { div.beside.apart { (time(job.died_at())) @if !read_only { (buttons(&choice, job.job_id())) } } }
    } }
}

/// A line each for a tenant and an unusual priority.
fn labels(tenant: Option<&str>, priority: Priority) -> Markup {
    html! {
        @if let Some(tenant) = tenant { small { "tenant " (tenant_link(tenant)) } }
        @if let Some(priority) = unusual_priority(priority) { small { (priority) " priority" } }
    }
}

async fn unhandled(app: &App, tenant: Option<String>) -> Answer<Markup> {
    let choice = Choice { events: Some("all".into()), tenant, ..Choice::default() };
    let all = choice.events(&app.admin);
    let events = all.list(Page::new(0, PAGE_SIZE)).await?;
    if events.is_empty() {
        return Ok(Markup::default());
    }
    let total = all.count().await?;
    Ok(html! {
        div.heading {
            h2 { "Events that no handler takes (" (number(total)) ")" }
            @if !app.read_only { (buttons(&choice, "all unhandled events")) }
        }
        (table("Unhandled events", &["Event", "Error"], html! { @for event in &events { tr {
            th scope="row" { a href=(event_link(event.event_id())) { (event.event_type()) } small { (event.event_id()) } (labels(event.tenant(), event.priority())) }
            td.text.error { (event.error()) }
        } } }))
    })
}
