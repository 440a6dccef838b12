//! Pausing and resuming a handler, a queue or a tenant.

use axum::Form;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::Redirect;
use maud::{Markup, html};
use outbox_engine::ErrorKind;
use outbox_engine::admin::{self, Admin, HandlerInfo};
use serde::Deserialize;

use crate::App;
use crate::choice::Address;
use crate::frame::{Answer, Problem};
use crate::notice::{Notice, Switched, came_from};
use crate::parts::link;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Target {
    handler: Option<String>,
    queue: Option<String>,
    tenant: Option<String>,
}

impl Target {
    fn at(self, address: Address) -> Self {
        Self { tenant: address.tenant.or(self.tenant), ..self }
    }
}

/// The button that pauses or resumes a handler, or else resumes the queue that holds it.
pub(super) fn switch(handler: &HandlerInfo, paused_queues: &[String]) -> Markup {
    let queue_is_paused = paused_queues.iter().any(|queue| queue == handler.queue());
    let (field, name) =
        if queue_is_paused { ("queue", handler.queue()) } else { ("handler", handler.id()) };
    let (path, verb) = if handler.is_paused() { ("resume", "Resume") } else { ("pause", "Pause") };
    html! { @if !handler.is_retired() { form method="post" action=(path) {
        button name=(field) value=(name) aria-label={ (verb) " " (field) " " (name) } {
            (verb) @if queue_is_paused { " queue" }
        }
    } } }
}

pub(super) async fn pause(
    State(app): State<App>,
    headers: HeaderMap,
    Query(address): Query<Address>,
    Form(target): Form<Target>,
) -> Answer<Redirect> {
    set_paused(&app.admin, target.at(address), true, &headers).await
}

pub(super) async fn resume(
    State(app): State<App>,
    headers: HeaderMap,
    Query(address): Query<Address>,
    Form(target): Form<Target>,
) -> Answer<Redirect> {
    set_paused(&app.admin, target.at(address), false, &headers).await
}

async fn set_paused(
    admin: &Admin,
    form: Target,
    paused: bool,
    headers: &HeaderMap,
) -> Answer<Redirect> {
    let unnamed =
        || Problem::nothing_changed("The request names no handler, and no queue that has one.");
    let target = match (&form.tenant, &form.handler, &form.queue) {
        (Some(_), _, Some(_)) => {
            return Err(Problem::nothing_changed("A tenant is paused by handler, not by queue."));
        }
        (Some(tenant), Some(handler), _) => admin::Target::tenant_at(tenant, [handler]),
        (Some(tenant), None, _) => admin::Target::tenant(tenant),
        (None, Some(handler), _) => admin::Target::handler(handler),
        (None, _, Some(queue)) => admin::Target::queue(queue),
        _ => return Err(unnamed()),
    };
    let switched = match paused {
        true => admin.pause(target).await.map(|()| Switched::Paused),
        false => admin.resume(target).await.map(|resumed| match resumed.still_paused() {
            [] => Switched::Resumed,
            _ => Switched::StillPaused,
        }),
    };
    let switched = switched.map_err(|error| match error.kind() {
        ErrorKind::NotFound if form.handler.is_none() => unnamed(),
        _ => Problem::about_handler(form.handler.as_deref(), error),
    })?;
    Ok(match (came_from(headers), form.tenant) {
        (Some(page), _) => Notice { now: Some(switched), ..Notice::default() }.tell_at(&page),
        (None, Some(tenant)) => Redirect::to(&link("tenant", [("tenant", tenant)])),
        (None, None) => Redirect::to("overview"),
    })
}
