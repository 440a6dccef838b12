//! The changes that the dashboard makes. Each is a POST that leads on to a page.

use axum::Form;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Redirect;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::App;
use super::page::{Answer, Problem, link, page};
use outbox_engine::admin::{self, Admin, DeadEvents, DeadJobs};
use outbox_engine::phrases::counted;
use outbox_engine::{Error, ErrorKind};

/// Which dead letters: one job, one event, all events, or a handler's jobs of one cause and tenant.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Choice {
    pub job: Option<String>,
    pub event: Option<String>,
    pub events: Option<String>,
    pub handler: Option<String>,
    pub cause: Option<String>,
    pub tenant: Option<String>,
}

/// A form names its tenant in its address. In a field, the browser would change its line breaks, and
/// the page its invisible characters, so it could come back as another tenant.
#[derive(Deserialize)]
pub(super) struct Address {
    tenant: Option<String>,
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
        (_, ErrorKind::InvalidInput) => mistake(error.to_string()),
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
        if let Some(tenant) = &self.tenant {
            jobs = jobs.tenant(tenant);
        }
        jobs
    }

    pub fn events(&self, admin: &Admin) -> DeadEvents {
        self.tenant.iter().fold(admin.dead_events(), DeadEvents::tenant)
    }

    /// The [`Address`] of a form that has its fields.
    fn address(&self, path: &str) -> String {
        link(path, [("tenant", &self.tenant)])
    }

    fn fields(&self) -> Markup {
        let Self { job, event, events, handler, cause, tenant: _ } = self;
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
                (self.events(admin).retry(), self.events(admin).discard())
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
            _ => Err(about_handler(self.handler.as_deref(), error)),
        })
    }
}

/// `what` tells a screen reader which row they are of.
pub(super) fn buttons(choice: &Choice, what: &str) -> Markup {
    html! {
        form.beside method="post" action=(choice.address("retry")) {
            (choice.fields())
            button aria-label={ "Retry " (what) } { "Retry" }
            a.button href=(link("discard", choice)) aria-label={ "Discard " (what) } { "Discard" }
        }
    }
}

pub(super) async fn retry(
    State(app): State<App>,
    Query(Address { tenant }): Query<Address>,
    Form(choice): Form<Choice>,
) -> Answer<Redirect> {
    let choice = Choice { tenant: tenant.or(choice.tenant), ..choice };
    let count = choice.apply(&app.admin, Change::Retry).await?;
    Ok(Redirect::to(&link("dead", [("retried", count)])))
}

pub(super) async fn discard(
    State(app): State<App>,
    Query(Address { tenant }): Query<Address>,
    Form(choice): Form<Choice>,
) -> Answer<Redirect> {
    let choice = Choice { tenant: tenant.or(choice.tenant), ..choice };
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
            counted(choice.events(&app.admin).count().await?, "event"),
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
        form.card.empty method="post" action=(choice.address("discard")) {
            h1 { "Discard " (things) " for good?" }
            p.error { (which) }
            @if let Some(tenant) = &choice.tenant { p { "Only those of the tenant " bdi { (tenant) } "." } }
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
    tenant: Option<String>,
}

pub(super) async fn pause(
    State(app): State<App>,
    Query(address): Query<Address>,
    Form(target): Form<Target>,
) -> Answer<Redirect> {
    set_paused(&app.admin, address, target, true).await
}

pub(super) async fn resume(
    State(app): State<App>,
    Query(address): Query<Address>,
    Form(target): Form<Target>,
) -> Answer<Redirect> {
    set_paused(&app.admin, address, target, false).await
}

async fn set_paused(
    admin: &Admin,
    address: Address,
    form: Target,
    paused: bool,
) -> Answer<Redirect> {
    let unnamed = || mistake("The request names no handler, and no queue that has one.");
    let tenant = address.tenant.or(form.tenant);
    let target = match (&tenant, &form.handler, &form.queue) {
        (Some(_), _, Some(_)) => {
            return Err(mistake("A tenant is paused by handler, not by queue."));
        }
        (Some(tenant), Some(handler), _) => admin::Target::tenant_at(tenant, [handler]),
        (Some(tenant), None, _) => admin::Target::tenant(tenant),
        (None, Some(handler), _) => admin::Target::handler(handler),
        (None, _, Some(queue)) => admin::Target::queue(queue),
        _ => return Err(unnamed()),
    };
    let result =
        if paused { admin.pause(target).await } else { admin.resume(target).await.map(drop) };
    result.map_err(|error| match error.kind() {
        ErrorKind::NotFound if form.handler.is_none() => unnamed(),
        _ => about_handler(form.handler.as_deref(), error),
    })?;
    Ok(Redirect::to(&match tenant {
        Some(tenant) => link("tenant", [("tenant", tenant)]),
        None => "overview".into(),
    }))
}
