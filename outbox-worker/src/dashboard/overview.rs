//! Is anything stuck, and why.

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use thousands::Separable;

use super::App;
use super::chart::{Range, charts};
use super::page::{Answer, badge, count_cell, empty, link, number, page, table};
use crate::diagnosis::{Findings, Level};
use crate::phrases::{age, counted};
use crate::store::{HandlerInfo, Overview, Precision};

#[derive(Deserialize)]
pub(super) struct Options {
    #[serde(default)]
    range: Range,
}

pub(super) async fn show(
    State(app): State<App>,
    Query(Options { range }): Query<Options>,
) -> Answer {
    let overview = app.store.overview(Precision::Quick).await?;
    let mut findings = Findings::default();
    findings.diagnose(&app.store, &overview).await?;
    let activity = app.store.activity(range.minutes()).await?;
    let paused_queues = app.store.paused_queues().await?;
    let content = html! {
        (verdict(findings))
        (tiles(&overview))
        (charts(&activity, range))
        h2 { "Handlers" }
        @if overview.handlers.is_empty() {
            (empty("No handler is recorded yet", "They appear here when a worker runs or migrates."))
        } @else {
            (table(
                "Handlers",
                &["Handler", "State", ">Backlog", ">Oldest", ">Retrying", ">Dead", ">Workers", "Queue"],
                html! { @for handler in &overview.handlers {
                    (row(handler, paused_queues.contains(&handler.queue), app.read_only))
                } },
            ))
        }
    };
    Ok(page("overview", "Overview", content))
}

fn verdict(mut findings: Findings) -> Markup {
    let tone = |level| match level {
        Level::Ok => "good",
        Level::Warning => "wary",
        Level::Problem => "bad",
    };
    let headline = match findings.worst() {
        Level::Ok => "Everything is flowing",
        Level::Warning => "Nothing is stuck, but have a look",
        Level::Problem => "Some work is stuck",
    };
    findings.0.retain(|finding| finding.level > Level::Ok);
    findings.0.sort_by_key(|finding| std::cmp::Reverse(finding.level));
    html! {
        section.card.verdict.(tone(findings.worst())) {
            h1 { (headline) }
            @if !findings.0.is_empty() {
                ul { @for finding in &findings.0 {
                    li.(tone(finding.level)) {
                        strong { (finding.text) }
                        span.quiet { @for (place, part) in finding.remedy.iter().flat_map(|remedy| remedy.split('`').enumerate()) {
                            @if place % 2 == 0 { (part) } @else { code { (part) } }
                        } }
                    }
                } }
            }
        }
    }
}

fn tiles(Overview { events, jobs, handlers, workers }: &Overview) -> Markup {
    let about = |name| if events.estimated.contains(&name) { "≈ " } else { "" };
    let retrying: i64 = handlers.iter().map(|handler| handler.retrying).sum();
    let relays = workers.iter().filter(|worker| worker.relays).count();
    let tiles = [
        (
            "events",
            "Pending events",
            format!("{}{}", about("pending"), number(events.pending)),
            format!("{}{} dispatched", about("dispatched"), number(events.dispatched)),
        ),
        ("flow", "Open jobs", number(jobs.open), format!("{} retrying", number(retrying))),
        (
            "dead",
            "Dead jobs",
            number(jobs.dead),
            format!(
                "{}{}",
                about("dead"),
                counted(events.dead, "unhandled event").separate_with_commas()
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

fn row(handler: &HandlerInfo, queue_is_paused: bool, read_only: bool) -> Markup {
    let switch = |paused: bool, field: &str, name: &str| {
        let (path, verb) = if paused { ("resume", "Resume") } else { ("pause", "Pause") };
        html! { form method="post" action=(path) {
            button name=(field) value=(name) aria-label={ (verb) " " (field) " " (name) } { (verb) }
        } }
    };
    html! {
        tr {
            th scope="row" { (handler.id) small { (handler.schedule.clone().unwrap_or_else(|| handler.event_type.replace(',', ", "))) } }
            td { div.beside {
                (badge(handler.condition().unwrap_or("working")))
                @if !read_only && !queue_is_paused && !handler.retired { (switch(handler.paused, "handler", &handler.id)) }
            } }
            (count_cell(handler.backlog))
            td.number.quiet[handler.oldest_ms.is_none()] { (handler.oldest_ms.map_or("–".into(), age)) }
            (count_cell(handler.retrying))
            @if handler.dead == 0 { (count_cell(0)) } @else {
                td.number { a.bad href=(link("dead", [("handler", &handler.id)])) { (number(handler.dead)) } }
            }
            (count_cell(handler.workers))
            td { div.beside { (handler.queue) @if !read_only && queue_is_paused { (switch(true, "queue", &handler.queue)) } } }
        }
    }
}
