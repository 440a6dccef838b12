//! The changes that the dashboard makes. Each is a POST that leads on to a page.

use axum::Form;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Redirect;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::App;
use super::page::{Answer, Problem, link, page};
use outbox_engine::admin::{self, Admin, DeadJobs};
use outbox_engine::phrases::counted;
use outbox_engine::{Error, ErrorKind};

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

/// The page for an error of a request that may name a handler.
pub(super) fn about_handler(handler: Option<&str>, error: Error) -> Problem {
    match (handler, error.kind()) {
        (Some(handler), ErrorKind::NotFound) => {
            let why = format!("None has the id {handler}.");
            Problem::new(StatusCode::NOT_FOUND, "No such handler", why)
        }
        _ => error.into(),
    }
}

#[derive(Clone, Copy)]
enum Change {
    Retry,
    Discard,
}

impl Choice {
    pub fn jobs(&self, admin: &Admin) -> DeadJobs {
        let mut jobs = admin.dead_jobs();
        if let Some(handler) = &self.handler {
            jobs = jobs.handler(handler);
        }
        if let Some(cause) = &self.cause {
            jobs = jobs.cause(cause);
        }
        jobs
    }

    fn fields(&self) -> Markup {
        let Self { job, event, events, handler, cause } = self;
        html! { @for (name, value) in [("job", job), ("event", event), ("events", events), ("handler", handler), ("cause", cause)] {
            @if let Some(value) = value { input type="hidden" name=(name) value=(value); }
        } }
    }

    /// Returns how many it applied to. One that is no longer dead is left alone.
    async fn apply(&self, admin: &Admin, change: Change) -> Answer<u64> {
        let (retry, discard) = match self {
            Self { job: Some(id), .. } => (admin.retry_jobs([id]), admin.discard_jobs([id])),
            Self { event: Some(id), .. } => (admin.retry_events([id]), admin.discard_events([id])),
            Self { events: Some(_), .. } => {
                (admin.dead_events().retry(), admin.dead_events().discard())
            }
            Self { handler: Some(_), .. } => (self.jobs(admin).retry(), self.jobs(admin).discard()),
            _ => return Err(mistake("The request names no job, event or handler.")),
        };
        let action = match change {
            Change::Retry => retry,
            Change::Discard => discard,
        };
        action.await.or_else(|error| match error.kind() {
            ErrorKind::NotFound if self.job.is_some() || self.event.is_some() => Ok(0),
            ErrorKind::InvalidInput => Err(mistake(error.to_string())),
            _ => Err(about_handler(self.handler.as_deref(), error)),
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
    let count = choice.apply(&app.admin, Change::Retry).await?;
    Ok(Redirect::to(&link("dead", [("retried", count)])))
}

pub(super) async fn discard(
    State(app): State<App>,
    Form(choice): Form<Choice>,
) -> Answer<Redirect> {
    let count = choice.apply(&app.admin, Change::Discard).await?;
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
            counted(app.admin.dead_events().count().await?, "event"),
            "All that no handler takes".into(),
        ),
        Choice { handler: Some(handler), cause, .. } => {
            let jobs = choice.jobs(&app.admin).count().await;
            let jobs = jobs.map_err(|error| about_handler(Some(handler), error))?;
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
    set_paused(&app.admin, target, true).await
}

pub(super) async fn resume(State(app): State<App>, Form(target): Form<Target>) -> Answer<Redirect> {
    set_paused(&app.admin, target, false).await
}

async fn set_paused(admin: &Admin, form: Target, paused: bool) -> Answer<Redirect> {
    let unnamed = || mistake("The request names no handler, and no queue that has one.");
    let target = match (&form.handler, &form.queue) {
        (Some(handler), _) => admin::Target::handler(handler),
        (_, Some(queue)) => admin::Target::queue(queue),
        _ => return Err(unnamed()),
    };
    let result =
        if paused { admin.pause(target).await } else { admin.resume(target).await.map(drop) };
    result.map_err(|error| match error.kind() {
        ErrorKind::NotFound if form.handler.is_none() => unnamed(),
        _ => about_handler(form.handler.as_deref(), error),
    })?;
    Ok(Redirect::to("overview"))
}
