//! Is anything stuck, and why.

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use thousands::Separable;

use super::App;
use super::chart::{Range, charts};
use super::page::{Answer, badge, count_cell, empty, link, number, page, table, trigger};
use outbox_engine::admin::{Diagnosis, EventStatus, HandlerInfo, Level, SourceInfo, Status};
use outbox_engine::phrases::{age, counted};

#[derive(Deserialize)]
pub(super) struct Options {
    #[serde(default)]
    range: Range,
}

pub(super) async fn show(
    State(app): State<App>,
    Query(Options { range }): Query<Options>,
) -> Answer {
    let status = app.admin.status().await?;
    let diagnosis = app.admin.diagnose(&status).await?;
    let activity = app.admin.activity(range.period()).await?;
    let paused_queues = app.admin.paused_queues().await?;
    let content = html! {
        (verdict(&diagnosis))
        (tiles(&status))
        (charts(&activity, range))
        h2 { "Handlers" }
        @if status.handlers().is_empty() {
            (empty("No handler is recorded yet", "They appear here when a worker runs or migrates."))
        } @else {
            (table(
                "Handlers",
                &["Handler", "State", ">Backlog", ">Oldest", ">Retrying", ">Dead", ">Workers", "Queue"],
                html! { @for handler in status.handlers() {
                    (row(handler, paused_queues.iter().any(|queue| queue == handler.queue()), app.read_only))
                } },
            ))
        }
        @if !status.sources().is_empty() { h2 { "Sources" } (sources(status.sources())) }
        @if !status.processes().is_empty() { h2 { "Processes" } (super::processes::counts(status.processes())) }
        (super::tenants::overview(&status, app.read_only))
    };
    Ok(page("overview", "Overview", content))
}

fn verdict(diagnosis: &Diagnosis) -> Markup {
    let tone = |level| match level {
        Level::Ok => "good",
        Level::Warning => "wary",
        _ => "bad",
    };
    let headline = match diagnosis.level() {
        Level::Ok => "Everything is flowing",
        Level::Warning => "Nothing is stuck, but have a look",
        _ => "Some work is stuck",
    };
    let mut findings = Vec::from_iter(diagnosis.findings());
    findings.retain(|finding| finding.level() > Level::Ok);
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.level()));
    html! {
        section.card.verdict.(tone(diagnosis.level())) {
            h1 { (headline) }
            @if !findings.is_empty() {
                ul { @for finding in &findings {
                    li.(tone(finding.level())) {
                        strong { (finding.text()) }
                        span.quiet { @for (place, part) in finding.remedy().into_iter().flat_map(|remedy| remedy.split('`').enumerate()) {
                            @if place % 2 == 0 { (part) } @else { code { (part) } }
                        } }
                    }
                } }
            }
        }
    }
}

fn tiles(status: &Status) -> Markup {
    let (events, jobs) = (status.events(), status.jobs());
    let (handlers, workers) = (status.handlers(), status.workers());
    let about = |name| if events.estimated().contains(&name) { "≈ " } else { "" };
    let retrying: u64 = handlers.iter().map(|handler| handler.retrying()).sum();
    let relays = workers.iter().filter(|worker| worker.relays()).count();
    let tiles = [
        (
            "events",
            "Pending events",
            format!("{}{}", about(EventStatus::Pending), number(events.pending())),
            format!("{}{} dispatched", about(EventStatus::Dispatched), number(events.dispatched())),
        ),
        ("flow", "Open jobs", number(jobs.open()), format!("{} retrying", number(retrying))),
        (
            "dead",
            "Dead jobs",
            number(jobs.dead()),
            format!(
                "{}{}",
                about(EventStatus::Dead),
                counted(events.dead(), "unhandled event").separate_with_commas()
            ),
        ),
        ("workers", "Live workers", workers.len().to_string(), format!("{relays} relaying")),
    ];
    html! {
        div.tiles { @for (path, name, figure, detail) in tiles {
            a.card.tile href=(path) { span { (name) } b { (figure) } span.quiet { (detail) } }
        } }
    }
}

fn sources(sources: &[SourceInfo]) -> Markup {
    let rows = html! { @for source in sources {
        tr {
            th scope="row" { (source.name()) }
            td { (source.service()) }
            td { (badge(if source.is_live() { "working" } else { "no worker" })) }
            @if let Some(lag) = source.lag() { (count_cell(lag)) } @else { td.number.quiet { "unknown" } }
        }
    } };
    table("Sources", &["Source", "Service", "State", ">Messages waiting"], rows)
}

fn row(handler: &HandlerInfo, queue_is_paused: bool, read_only: bool) -> Markup {
    let switch = |paused: bool, field: &str, name: &str| {
        let (path, verb) = if paused { ("resume", "Resume") } else { ("pause", "Pause") };
        html! { form method="post" action=(path) {
            button name=(field) value=(name) aria-label={ (verb) " " (field) " " (name) } { (verb) }
        } }
    };
    html! {
        tr {
            th scope="row" { (handler.id()) small { (trigger(handler)) } }
            td { div.beside {
                (badge(handler.state()))
                @if !read_only && !queue_is_paused && !handler.is_retired() { (switch(handler.is_paused(), "handler", handler.id())) }
            } }
            (count_cell(handler.backlog()))
            td.number.quiet[handler.oldest().is_none()] { (handler.oldest().map_or("–".into(), age)) }
            (count_cell(handler.retrying()))
            @if handler.dead() == 0 { (count_cell(0)) } @else {
                td.number { a.bad href=(link("dead", [("handler", handler.id())])) { (number(handler.dead())) } }
            }
            (count_cell(handler.workers()))
            td { div.beside { (handler.queue()) @if !read_only && queue_is_paused { (switch(true, "queue", handler.queue())) } } }
        }
    }
}
