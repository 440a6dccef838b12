//! The tenants with the largest backlog, the paused ones, and one tenant's page.

use axum::extract::{Query, State};
use axum::http::StatusCode;
use maud::{Markup, html};
use serde::Deserialize;

use crate::App;
use crate::frame::{Answer, Problem, page};
use crate::parts::{
    badge, count_cell, empty, figure_cell, handler_link, link, linked_count_cell, number, table,
};
use outbox_engine::ErrorKind;
use outbox_engine::admin::{EventStatus, Status};
use outbox_engine::phrases::age;

/// The cells of a `TenantBacklog` or a `TenantJobs`, whose dead jobs are listed at `$dead`.
macro_rules! count_cells {
    ($jobs:expr, $dead:expr) => {{
        let (jobs, dead) = ($jobs, $dead);
        html! {
            (count_cell("Backlog", jobs.backlog()))
            (figure_cell("Waited", if jobs.backlog() == 0 { "–".into() } else { age(jobs.waited()) }))
            (count_cell("Running", jobs.running()))
            (count_cell("Retrying", jobs.retrying()))
            (linked_count_cell("Dead", jobs.dead(), "bad", &dead))
        }
    }};
}

fn headings(first: &str) -> [&str; 7] {
    [first, "State", ">Backlog", ">Waited", ">Running", ">Retrying", ">Dead"]
}

pub(super) fn tenant_link(tenant: &str) -> Markup {
    html! { a href=(link("tenant", [("tenant", tenant)])) { bdi { (tenant) } } }
}

/// The button that pauses or resumes a tenant, for one handler or else for all.
fn switch(is_paused: bool, tenant: &str, handler: Option<&str>) -> Markup {
    let (path, verb) = if is_paused { ("resume", "Resume") } else { ("pause", "Pause") };
    html! { form method="post" action=(link(path, [("tenant", tenant)])) {
        button name=[handler.map(|_| "handler")] value=[handler]
            aria-label={ (verb) " tenant " (tenant) " for " (handler.unwrap_or("every handler")) } { (verb) }
    } }
}

/// The overview's part. Nothing for a program without tenants.
pub(super) fn overview(status: &Status, read_only: bool) -> Markup {
    let (tenants, pauses) = (status.tenants(), status.paused_tenants());
    let unlisted = status.paused_tenants_total().saturating_sub(pauses.len() as u64);
    html! {
        @if !tenants.is_empty() {
            h2 { "Tenants with the largest backlog" }
            (table("Tenants", &headings("Tenant"), html! { @for jobs in tenants { tr {
                td.text { (tenant_link(jobs.tenant())) }
                td { @if jobs.is_paused() { (badge("paused")) } }
                (count_cells!(jobs, link("dead", [("tenant", jobs.tenant())])))
            } } }))
        }
        @if !pauses.is_empty() {
            h2 { "Paused tenants" }
            (table("Paused tenants", &["Tenant", "For"], html! { @for pause in pauses { tr {
                td.text { (tenant_link(pause.tenant())) }
                td { div.beside.apart {
                    (pause.handler_id().unwrap_or("every handler"))
                    @if !read_only { (switch(true, pause.tenant(), pause.handler_id())) }
                } }
            } } }))
            @if unlisted > 0 { p.quiet { "And " (number(unlisted)) " more." } }
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Options {
    #[serde(default)]
    tenant: String,
}

pub(super) async fn show(
    State(app): State<App>,
    Query(Options { tenant }): Query<Options>,
) -> Answer {
    let status = app.admin.tenant_status(&tenant).await.map_err(|error| match error.kind() {
        ErrorKind::InvalidInput => {
            Problem::new(StatusCode::NOT_FOUND, "No such tenant", error.to_string())
        }
        _ => error.into(),
    })?;
    let (events, jobs) = (status.events(), status.jobs());
    let about = if events.estimated().contains(&EventStatus::Dispatched) { "≈ " } else { "" };
    let content = html! {
        div.heading {
            h1 { "Tenant " bdi { (tenant) } @if status.is_paused() { " " (badge("paused")) } }
            @if !app.read_only { (switch(status.is_paused(), &tenant, None)) }
        }
        dl.card {
            dt { "Events" }
            dd {
                (number(events.pending())) " pending, " (about) (number(events.dispatched())) " dispatched, "
                (number(events.dead())) " dead · " a href=(link("events", [("tenant", &tenant)])) { "List them" }
            }
            dt { "Jobs" }
            dd { (number(jobs.open())) " open, " (number(jobs.dead())) " dead" }
        }
        h2 { "Handlers" }
        @if status.handlers().is_empty() {
            (empty("No open or dead jobs", "A job that is done leaves no record."))
        } @else {
            (table("Handlers", &headings("Handler"), html! { @for jobs in status.handlers() { tr {
                th scope="row" { (handler_link(jobs.handler_id())) }
                td { div.beside {
                    @if jobs.is_paused() { (badge("paused")) }
                    @if !app.read_only && !status.is_paused() { (switch(jobs.is_paused(), &tenant, Some(jobs.handler_id()))) }
                } }
                (count_cells!(jobs, link("dead", [("handler", jobs.handler_id()), ("tenant", tenant.as_str())])))
            } } }))
        }
    };
    Ok(page("overview", "Tenant", content))
}
