//! One handler: its options, how it has been doing, and its jobs.

use axum::extract::{Query, State};
use maud::{Markup, html};
use outbox_core::Priority;
use outbox_engine::admin::OpenJob;
use serde::{Deserialize, Serialize};

use crate::App;
use crate::chart::{Range, charts};
use crate::dead::{self, PAGE_SIZE, labels, page_and_one};
use crate::frame::{Answer, Problem, page};
use crate::parts::{
    badge, count_cell, empty, event_link, facts, link, number, pager, shortened, table, time,
};
use crate::pausing::switch;

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Options {
    #[serde(default)]
    id: String,
    jobs: Option<Jobs>,
    range: Option<Range>,
    page: Option<usize>,
}

#[derive(Clone, Copy, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Jobs {
    Waiting,
    Retrying,
    Dead,
}

pub(super) fn jobs_link(handler: &str, jobs: Jobs) -> String {
    link("handler", Options { id: handler.to_owned(), jobs: Some(jobs), range: None, page: None })
}

pub(super) async fn show(State(app): State<App>, Query(options): Query<Options>) -> Answer {
    let App { admin, read_only, .. } = &app;
    let details = admin
        .handler(&options.id)
        .await
        .map_err(|error| Problem::about_handler(Some(&options.id), error))?;
    let (info, range) = (details.info(), options.range.unwrap_or_default());
    let tabs = [
        (Jobs::Waiting, "Waiting", info.backlog().saturating_sub(info.retrying())),
        (Jobs::Retrying, "Retrying", info.retrying()),
        (Jobs::Dead, "Dead", info.dead()),
    ];
    // Not the worst that it has, or an update could change the list under the reader.
    let chosen = options.jobs.unwrap_or(Jobs::Waiting);
    let (id, current) = (info.id(), options.page.unwrap_or(1).max(1));
    let (jobs, found) = match chosen {
        Jobs::Waiting => listed(&admin.waiting_jobs(id, page_and_one(current)).await?),
        Jobs::Retrying => listed(&admin.retrying_jobs(id, page_and_one(current)).await?),
        Jobs::Dead => {
            let jobs = admin.dead_jobs().handler(id).list(page_and_one(current)).await?;
            (dead::listed(&jobs, *read_only), jobs.len())
        }
    };
    let (activity, paused_queues) =
        (admin.handler_activity(id, range.period()).await?, admin.paused_queues().await?);
    let known = Vec::from_iter(details.facts().into_iter().filter(|(_, value)| value.is_some()));
    let known =
        known.iter().map(|(name, value)| (*name, value.as_ref().map(|value| html! { (value) })));

    let content = html! {
        div.heading {
            h1 {
                (id) " " (badge(info.state()))
                @if info.retrying() > 0 { " " (badge("retrying")) }
            }
            div.beside { a href=(link("flow", [("handler", id)])) { "In the flow" } @if !read_only { (switch(info, &paused_queues)) } }
        }
        div.options { (facts(known)) }
        div.heading {
            h2 { "Jobs" }
            nav.switch aria-label="Jobs" { @for (jobs, name, count) in tabs {
                a href=(link("handler", Options { jobs: Some(jobs), page: None, ..options.clone() }))
                    aria-current=[(jobs == chosen).then_some("true")] { (name) " (" (number(count)) ")" }
            } }
        }
        @if found == 0 { (none_in(chosen, &tabs)) } @else { (jobs) }
        (pager(current, found > PAGE_SIZE, |page| link("handler", Options { page: Some(page), ..options.clone() })))
        @if chosen == Jobs::Dead && found > 0 { p { a href=(link("dead", [("handler", id)])) { "Retry or discard them by cause" } } }
        (charts(&activity, info.lag(), range, |range| link("handler", Options { range: Some(range), ..options.clone() })))
    };
    Ok(page("overview", id, content))
}

/// Says where its jobs are, if they are under another tab.
fn none_in(chosen: Jobs, tabs: &[(Jobs, &str, u64)]) -> Markup {
    let others = tabs.iter().filter(|&&(jobs, _, count)| jobs != chosen && count > 0);
    let others =
        others.map(|(_, name, count)| format!("{} {}", number(*count), name.to_lowercase()));
    match Vec::from_iter(others).join(" and ") {
        others if others.is_empty() => empty("None here", "A job that is done leaves the list."),
        others => empty("None here", &format!("It has {others}.")),
    }
}

/// A [page](page_and_one) of jobs, and how many were read for it.
fn listed(jobs: &[OpenJob]) -> (Markup, usize) {
    let rows = html! { @for job in jobs.iter().take(PAGE_SIZE) { tr {
        th scope="row" { a href=(event_link(job.event_id())) { (job.event_type()) } (labels(job.key(), job.tenant(), Priority::Normal)) }
        td { (badge(job.state())) }
        (count_cell("Failures", job.attempts()))
        td.text.error { (shortened(job.error().unwrap_or_default(), 300)) }
        td { (time(job.due_at())) }
    } } };
    (table("Open jobs", &["Event", "State", ">Failures", "Last error", "Due"], rows), jobs.len())
}
