//! Retrying and discarding dead letters. Each is a POST that leads back to the page that it came from.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Form;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Redirect;
use maud::html;
use outbox_engine::ErrorKind;
use outbox_engine::admin::Admin;
use outbox_engine::phrases::counted;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::App;
use crate::choice::{Address, Choice, millis};
use crate::frame::{Answer, Problem, page};
use crate::notice::{Caveat, Notice, came_from, own_page};
use crate::parts::{count_cell, link, number, shortened, table};

/// The same change of the same dead letters within this time is a double click.
const REPEAT_WITHIN: Duration = Duration::from_secs(10);

/// What the latest changes did, so that a repeat is told the same.
#[derive(Default)]
pub(super) struct Recent(Mutex<HashMap<String, (Instant, Outcome)>>);

type Outcome = Arc<OnceCell<Notice>>;

impl Recent {
    fn outcome_of(&self, change: Change, choice: &Choice) -> Outcome {
        // Without that time, it may be meant for what has died since.
        if choice.shown.is_none() {
            return Arc::default();
        }
        let mut recent = self.0.lock();
        recent.retain(|_, (at, outcome)| {
            at.elapsed() < REPEAT_WITHIN || Arc::strong_count(outcome) > 1
        });
        let entry = recent.entry(link(&format!("{change:?}"), choice));
        Arc::clone(&entry.or_insert_with(|| (Instant::now(), Arc::default())).1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Retry,
    Discard,
}

pub(super) async fn retry(
    State(app): State<App>,
    headers: HeaderMap,
    Query(address): Query<Address>,
    Form(choice): Form<Choice>,
) -> Answer<Redirect> {
    change(app, Change::Retry, choice.at(address), &headers).await
}

pub(super) async fn discard(
    State(app): State<App>,
    headers: HeaderMap,
    Query(address): Query<Address>,
    Form(choice): Form<Choice>,
) -> Answer<Redirect> {
    change(app, Change::Discard, choice.at(address), &headers).await
}

async fn change(app: App, change: Change, choice: Choice, headers: &HeaderMap) -> Answer<Redirect> {
    let back = choice.back.as_deref().and_then(own_page).or_else(|| came_from(headers));
    let outcome = app.recent.outcome_of(change, &choice);
    // In a task of its own, since a browser hangs up on its first request at a second click.
    let changing = async move {
        outcome.get_or_try_init(|| apply(&app.admin, change, &choice)).await.copied()
    };
    let notice = tokio::spawn(changing).await.map_err(|error| {
        Problem::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "The change was cut short",
            error.to_string(),
        )
    })??;
    Ok(match back {
        Some(page) => notice.tell_at(&page),
        // A script gets only the count.
        None => Notice { but: None, ..notice }.tell_at("dead"),
    })
}

async fn apply(admin: &Admin, change: Change, choice: &Choice) -> Answer<Notice> {
    let (retry, discard) = choice.actions(admin)?;
    let problem = |error| Problem::about_handler(choice.handler.as_deref(), error);
    let (action, but) = match change {
        Change::Retry => {
            let obstacles = retry.obstacles().await.map_err(problem)?;
            (retry, obstacles.iter().map(Caveat::of).min())
        }
        Change::Discard => {
            // One may have died before the last that was shown, and have been recorded after it.
            if let (Some(shown), None) = (choice.count, choice.id())
                && choice.review(admin).await?.total() > shown
            {
                let why = "More are dead than were shown. Open Discard again to see them.";
                return Err(Problem::new(StatusCode::CONFLICT, "Nothing was changed", why));
            }
            (discard, None)
        }
    };
    let count = action.await.or_else(|error| match error.kind() {
        ErrorKind::NotFound if choice.id().is_some() => Ok(0),
        _ => Err(problem(error)),
    })?;
    if change == Change::Retry {
        return Ok(Notice { retried: Some(count), but, ..Notice::default() });
    }
    tracing::info!(count, "discarded dead letters from the dashboard");
    Ok(Notice { discarded: Some(count), ..Notice::default() })
}

/// Shows what a discard would take, and binds its form to exactly that.
pub(super) async fn confirm_discard(
    State(app): State<App>,
    headers: HeaderMap,
    Query(choice): Query<Choice>,
) -> Answer {
    if app.read_only {
        return Err(Problem::nothing_changed("This dashboard is read-only."));
    }
    let is_of_events = choice.job.is_none() && (choice.event.is_some() || choice.events.is_some());
    let (noun, kind, heading) =
        if is_of_events { ("event", "Type", "Events") } else { ("job", "Error", "Jobs") };
    let mut choice = Choice { back: came_from(&headers), ..choice };
    let (things, which) = match choice.id() {
        Some(id) => (format!("this {noun}"), html! { p.error { (id) } }),
        None => {
            let review = choice.review(&app.admin).await?;
            choice.shown = Some(review.last_death().and_then(millis).unwrap_or(0));
            choice.count = Some(review.total());
            let rows = html! { @for (text, count) in review.kinds() {
                tr { (count_cell(heading, count)) td.text.error { (shortened(text, 1000)) } }
            } };
            let which = html! {
                @if let Some(handler) = choice.handler.as_ref().filter(|_| !is_of_events) { p { "Of the handler " (handler) "." } }
                @if review.total() > 0 { (table("What would be discarded", &[&format!(">{heading}"), kind], rows)) }
                @if review.unnamed() > 0 { p { "And " (number(review.unnamed())) " with others." } }
            };
            (counted(review.total(), noun), which)
        }
    };
    let content = html! {
        form.card.empty method="post" action=(choice.address("discard")) {
            h1 { "Discard " (things) " for good?" }
            (which)
            @if let Some(tenant) = &choice.tenant { p { "Only those of the tenant " bdi { (tenant) } "." } }
            p { "What is discarded never runs, and this cannot be undone." @if choice.id().is_none() { " What dies from now on is kept." } }
            (choice.fields())
            div.beside { a.button data-keeps href=(choice.back.as_deref().unwrap_or("dead")) { "Keep" } button.danger { "Discard" } }
        }
    };
    Ok(page("dead", "Discard", content).still())
}
