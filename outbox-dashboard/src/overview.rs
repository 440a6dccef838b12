//! Is anything stuck, and why.

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use thousands::Separable;

use crate::App;
use crate::chart::{Range, charts};
use crate::frame::{Answer, page};
use crate::handler::{Jobs, jobs_link};
use crate::parts::{
    badge, count_cell, empty, figure_cell, handler_link, link, linked_count_cell, number, table,
    trigger,
};
use crate::pausing::switch;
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
    let running =
        status.handlers().iter().filter(|handler| !handler.is_paused() && !handler.is_retired());
    let lag = running.map(HandlerInfo::lag).fold(status.events().lag(), Ord::max);
    let content = html! {
        (verdict(&diagnosis))
        (tiles(&status))
        (charts(&activity, lag, range, |range| link("overview", [("range", range)])))
        h2 { "Handlers" }
        @if status.handlers().is_empty() {
            (empty("No handler is recorded yet", "They appear here when a worker runs or migrates."))
        } @else {
            (table(
                "Handlers",
                &["Handler", "State", ">Backlog", ">Oldest", ">Retrying", ">Dead", ">Workers", "Queue"],
                html! { @for handler in status.handlers() {
                    (row(handler, &paused_queues, app.read_only))
                } },
            ))
        }
        @if !status.sources().is_empty() { h2 { "Sources" } (sources(status.sources())) }
        @if !status.processes().is_empty() { h2 { "Processes" } (crate::processes::counts(status.processes())) }
        (crate::tenants::overview(&status, app.read_only))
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
        Level::Warning => "Some work needs a look",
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
            "events?state=waiting",
            "Events due",
            format!(
                "{}{}",
                about(EventStatus::Pending),
                number(events.pending().saturating_sub(events.delayed()))
            ),
            format!(
                "{} delayed · {}{} relayed",
                number(events.delayed()),
                about(EventStatus::Dispatched),
                number(events.dispatched())
            ),
        ),
        (
            if retrying > 0 { "events?state=retrying" } else { "events?state=waiting" },
            "Open jobs",
            number(jobs.open()),
            format!("{} retrying", number(retrying)),
        ),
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
            @if let Some(lag) = source.lag() { (count_cell("Messages waiting", lag)) } @else { (figure_cell("Messages waiting", "unknown")) }
        }
    } };
    table("Sources", &["Source", "Service", "State", ">Messages waiting"], rows)
}

fn row(handler: &HandlerInfo, paused_queues: &[String], read_only: bool) -> Markup {
    let id = handler.id();
    html! {
        tr {
            th scope="row" { (handler_link(id)) small { (trigger(handler)) } }
            td { div.beside { (badge(handler.state())) @if !read_only { (switch(handler, paused_queues)) } } }
            (linked_count_cell("Backlog", handler.backlog(), "plain", &jobs_link(id, Jobs::Waiting)))
            (figure_cell("Oldest", handler.oldest().map_or("–".into(), age)))
            (linked_count_cell("Retrying", handler.retrying(), "wary", &jobs_link(id, Jobs::Retrying)))
            (linked_count_cell("Dead", handler.dead(), "bad", &link("dead", [("handler", id)])))
            (count_cell("Workers", handler.workers()))
            td.name data-label="Queue" { (handler.queue()) }
        }
    }
}
