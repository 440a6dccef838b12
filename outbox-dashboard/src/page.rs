//! The frame around every page, and the pieces that several share. maud escapes all that is spliced in.

use std::fmt::Display;
use std::time::SystemTime;

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use serde::Serialize;
use thousands::Separable;

use outbox_engine::Error;
use outbox_engine::admin::HandlerInfo;
use outbox_engine::phrases::{is_deceptive, timestamp};

const SECTIONS: [(&str, &str); 6] = [
    ("overview", "Overview"),
    ("flow", "Flow"),
    ("events", "Events"),
    ("processes", "Processes"),
    ("dead", "Dead letters"),
    ("workers", "Workers"),
];

pub(super) type Answer<T = Html<String>> = Result<T, Problem>;

pub(super) fn page(section: &str, title: &str, content: Markup) -> Html<String> {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Outbox" }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="style.css";
                script src="live.js" defer {}
            }
            body {
                header {
                    a.skip href="#main" { "Skip to the content" }
                    a.brand href="overview" { img src="icon.svg" alt="" width="24" height="24"; "Outbox" }
                    nav aria-label="Sections" {
                        @for (path, name) in SECTIONS {
                            a href=(path) aria-current=[(path == section).then_some("page")] { (name) }
                        }
                    }
                    form role="search" action="events" {
                        input #search type="search" name="q" placeholder="Find an id or key" aria-label="Find an event or an instance by id or key";
                    }
                    button #live type="button" aria-pressed="true" title="Update by itself" hidden { "Live" }
                }
                div #stale role="alert" {}
                main #main tabindex="-1" { (content) }
            }
        }
    };
    let mut legible = String::new();
    for character in document.into_string().chars() {
        if is_deceptive(character) {
            legible.extend(character.escape_unicode());
        } else {
            legible.push(character);
        }
    }
    Html(legible)
}

pub(super) struct Problem {
    status: StatusCode,
    title: &'static str,
    why: String,
}

impl Problem {
    pub fn new(status: StatusCode, title: &'static str, why: impl Into<String>) -> Self {
        Self { status, title, why: why.into() }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        tracing::warn!(%error, "the dashboard cannot use the outbox");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "Cannot reach the outbox", error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let content = html! {
            div.card.empty {
                h1 { (self.title) }
                p #why { (self.why) }
                a.button href="overview" { "Go to the overview" }
            }
        };
        (self.status, page("", self.title, content)).into_response()
    }
}

pub(super) fn link(path: &str, query: impl Serialize) -> String {
    // Only a nested value could fail, and no caller has one.
    match serde_urlencoded::to_string(query).unwrap_or_default() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

pub(super) fn event_link(id: &str) -> String {
    link("event", [("id", id)])
}

pub(super) fn number(count: u64) -> String {
    count.separate_with_commas()
}

/// A table's cell for a count, which stands back when it is zero.
pub(super) fn count_cell(count: u64) -> Markup {
    html! { td.number.quiet[count == 0] { (number(count)) } }
}

pub(super) fn time(moment: SystemTime) -> Markup {
    let exact = timestamp(moment);
    html! { time datetime=(exact) { (format!("{exact:.19}").replace('T', " ")) " UTC" } }
}

pub(super) fn badge(state: impl Display) -> Markup {
    let state = state.to_string();
    let tone = match state.as_str() {
        "done" | "finished" | "dispatched" | "working" => "good",
        "dead" | "stuck" | "missing" | "no worker" | "needs a newer worker" => "bad",
        "retrying" | "early" | "paused" | "behind its key" | "held for an upgrade" => "wary",
        _ => "plain",
    };
    html! { span.badge.(tone) { (state) } }
}

/// A handler's schedule, the handler whose dead jobs it takes, or else its event types.
pub(super) fn trigger(handler: &HandlerInfo) -> String {
    if let Some(target) = handler.on_dead() {
        return format!("dead jobs of {target}");
    }
    handler
        .schedule()
        .map_or_else(|| Vec::from_iter(handler.event_types()).join(", "), str::to_owned)
}

pub(super) fn empty(title: &str, hint: &str) -> Markup {
    html! { div.card.empty { h2 { (title) } p { (hint) } } }
}

/// A heading that begins with `>` is of a column of numbers.
pub(super) fn table(label: &str, headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.card.scroll role="region" aria-label=(label) tabindex="0" {
            table {
                thead { tr { @for heading in headings {
                    th.number[heading.starts_with('>')] scope="col" { (heading.trim_start_matches('>')) }
                } } }
                tbody { (rows) }
            }
        }
    }
}
