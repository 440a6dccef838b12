//! The pieces that several pages share. maud escapes all that is spliced in.

use std::fmt::Display;
use std::time::SystemTime;

use maud::{Markup, Render, html};
use outbox_engine::admin::HandlerInfo;
use outbox_engine::phrases::timestamp;
use serde::Serialize;
use thousands::Separable;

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

pub(super) fn handler_link(id: &str) -> Markup {
    html! { a href=(link("handler", [("id", id)])) { (id) } }
}

pub(super) fn key_link(key: &str) -> Markup {
    html! { a href=(link("events", [("q", key)])) { bdi { (key) } } }
}

/// A table's cell for a figure. On a narrow screen it stands alone, with its `label`.
pub(super) fn figure_cell(label: &str, figure: impl Render) -> Markup {
    html! { td.number data-label=(label) { (figure) } }
}

/// The same for a count, which stands back when it is zero.
pub(super) fn count_cell(label: &str, count: u64) -> Markup {
    html! { td.number.quiet[count == 0] data-label=(label) { (number(count)) } }
}

/// The same for a count that leads to what it counts.
pub(super) fn linked_count_cell(label: &str, count: u64, tone: &str, address: &str) -> Markup {
    match count {
        0 => count_cell(label, 0),
        _ => figure_cell(label, html! { a.(tone) href=(address) { (number(count)) } }),
    }
}

/// Text that may be long, with a sign where it is cut.
pub(super) fn shortened(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The names that have a value, each with it.
pub(super) fn facts<'n>(facts: impl IntoIterator<Item = (&'n str, Option<Markup>)>) -> Markup {
    html! { dl.card { @for (name, value) in facts { @if let Some(value) = value { dt { (name) } dd { (value) } } } } }
}

/// Links to the pages before and after this one, which is counted from 1.
pub(super) fn pager(page: usize, has_next: bool, address: impl Fn(usize) -> String) -> Markup {
    html! { @if page > 1 || has_next { nav.beside.pages aria-label="Pages" {
        @if page > 1 { a.button href=(address(page - 1)) { "Previous" } }
        span.quiet { "Page " (page) }
        @if has_next { a.button href=(address(page.saturating_add(1))) { "Next" } }
    } } }
}

pub(super) fn time(moment: SystemTime) -> Markup {
    let exact = timestamp(moment);
    html! { time datetime=(exact) { (format!("{exact:.19}").replace('T', " ")) " UTC" } }
}

pub(super) fn badge(state: impl Display) -> Markup {
    let state = state.to_string();
    let tone = match state.as_str() {
        "done" | "finished" | "working" => "good",
        "dead" | "stuck" | "missing" | "no worker" | "needs a newer worker" => "bad",
        "retrying"
        | "early"
        | "paused"
        | "behind its key"
        | "held for an upgrade"
        | "discarded" => "wary",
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
