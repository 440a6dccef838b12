//! The changes that the dashboard makes. Each is a POST that leads on to a page.

use axum::Form;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Redirect;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::App;
use super::page::{Answer, Problem, link, page};
use crate::phrases::counted;
use crate::store::{DeadEventFilter, DeadFilter, Remedy, Store};

/// Which dead letters: one job, one event, all events, or a handler's jobs of one cause.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Choice {
    pub job: Option<String>,
    pub event: Option<String>,
    pub events: Option<String>,
    pub handler: Option<String>,
    pub cause: Option<String>,
}

fn mistake(why: impl Into<String>) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, "Nothing was changed", why)
}

async fn subscriptions(store: &Store, handler: &str) -> Answer<Vec<i64>> {
    // No id holds NUL, and Postgres would take the question for an error.
    let named = if handler.contains('\0') { Vec::new() } else { store.named(handler).await? };
    if named.is_empty() {
        return Err(Problem::new(
            StatusCode::NOT_FOUND,
            "No such handler",
            format!("None has the id {handler}."),
        ));
    }
    Ok(named.iter().map(|named| named.subscription).collect())
}

impl Choice {
    pub async fn filter(&self, store: &Store) -> Answer<DeadFilter> {
        let subscriptions = match &self.handler {
            Some(handler) => subscriptions(store, handler).await?,
            None => Vec::new(),
        };
        Ok(DeadFilter { subscriptions, cause: self.cause.clone(), ..DeadFilter::default() })
    }

    fn fields(&self) -> Markup {
        let Self { job, event, events, handler, cause } = self;
        html! { @for (name, value) in [("job", job), ("event", event), ("events", events), ("handler", handler), ("cause", cause)] {
            @if let Some(value) = value { input type="hidden" name=(name) value=(value); }
        } }
    }

    /// Returns how many it applied to. One that is no longer dead is left alone.
    async fn apply(&self, store: &Store, remedy: Remedy) -> Answer<i64> {
        Ok(match self {
            Self { job: Some(job), .. } => {
                store.remedy_jobs(remedy, &[job.parse().map_err(mistake)?]).await?.is_none().into()
            }
            Self { event: Some(event), .. } => store
                .remedy_events(remedy, &[event.parse().map_err(mistake)?])
                .await?
                .is_none()
                .into(),
            Self { events: Some(_), .. } => {
                store.remedy_all_events(remedy, &DeadEventFilter::default(), drop).await?
            }
            Self { handler: Some(_), .. } => {
                store.remedy_all_jobs(remedy, &self.filter(store).await?, false, drop).await?
            }
            _ => return Err(mistake("The request names no job, event or handler.")),
        })
    }
}

/// `what` tells a screen reader which row they are of.
pub(super) fn buttons(choice: &Choice, what: &str) -> Markup {
    html! {
        form.beside method="post" action="retry" {
            (choice.fields())
            button aria-label={ "Retry " (what) } { "Retry" }
            a.button href=(link("discard", choice)) aria-label={ "Discard " (what) } { "Discard" }
        }
    }
}

pub(super) async fn retry(State(app): State<App>, Form(choice): Form<Choice>) -> Answer<Redirect> {
    let count = choice.apply(&app.store, Remedy::Retry).await?;
    Ok(Redirect::to(&link("dead", [("retried", count)])))
}

pub(super) async fn discard(
    State(app): State<App>,
    Form(choice): Form<Choice>,
) -> Answer<Redirect> {
    let count = choice.apply(&app.store, Remedy::Discard).await?;
    tracing::info!(count, "discarded dead letters from the dashboard");
    Ok(Redirect::to(&link("dead", [("discarded", count)])))
}

pub(super) async fn confirm_discard(
    State(app): State<App>,
    Query(choice): Query<Choice>,
) -> Answer {
    let (things, which) = match &choice {
        _ if app.read_only => return Err(mistake("This dashboard is read-only.")),
        Choice { job: Some(id), .. } => ("this job".into(), id.clone()),
        Choice { event: Some(id), .. } => ("this event".into(), id.clone()),
        Choice { events: Some(_), .. } => (
            counted(app.store.count_dead_events(&DeadEventFilter::default()).await?, "event"),
            "All that no handler takes".into(),
        ),
        Choice { handler: Some(handler), cause, .. } => {
            let jobs = app.store.count_dead_jobs(&choice.filter(&app.store).await?).await?;
            (
                counted(jobs, "job"),
                format!("{handler}: {}", cause.as_deref().unwrap_or("every cause")),
            )
        }
        _ => return Err(mistake("The request names no job, event or handler.")),
    };
    let content = html! {
        form.card.empty method="post" action="discard" {
            h1 { "Discard " (things) " for good?" }
            p.error { (which) }
            p { "What is discarded never runs, and this cannot be undone." }
            (choice.fields())
            div.beside { a.button href="dead" { "Keep" } button.danger { "Discard" } }
        }
    };
    Ok(page("dead", "Discard", content))
}

#[derive(Deserialize)]
pub(super) struct Target {
    handler: Option<String>,
    queue: Option<String>,
}

pub(super) async fn pause(State(app): State<App>, Form(target): Form<Target>) -> Answer<Redirect> {
    set_paused(&app.store, target, true).await
}

pub(super) async fn resume(State(app): State<App>, Form(target): Form<Target>) -> Answer<Redirect> {
    set_paused(&app.store, target, false).await
}

async fn set_paused(store: &Store, target: Target, paused: bool) -> Answer<Redirect> {
    match (target.handler, target.queue) {
        (Some(handler), _) => {
            store.pause_handlers(&subscriptions(store, &handler).await?, paused).await?
        }
        (_, Some(queue)) if store.queues().await?.contains(&queue) => {
            store.pause_queue(&queue, paused).await?
        }
        _ => return Err(mistake("The request names no handler, and no queue that has one.")),
    }
    Ok(Redirect::to("overview"))
}
