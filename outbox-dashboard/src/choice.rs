//! Which dead letters a button stands for.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use maud::{Markup, html};
use outbox_engine::admin::{Admin, BulkAction, DeadEvents, DeadJobs, Review};
use serde::{Deserialize, Serialize};

use crate::frame::{Answer, Problem};
use crate::parts::link;

/// One job, one event, the events of a type or of all, or a handler's jobs of one cause or of all.
/// A filter that it would ignore is refused, since more would be taken than was meant.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Choice {
    pub job: Option<String>,
    pub event: Option<String>,
    pub events: Option<String>,
    #[serde(rename = "type")]
    pub event_type: Option<String>,
    pub handler: Option<String>,
    pub cause: Option<String>,
    pub tenant: Option<String>,
    /// When the last of those that were shown died, in milliseconds since 1970. Later ones are not meant.
    pub shown: Option<u64>,
    /// How many a confirmation has shown.
    pub count: Option<u64>,
    /// The page to return to from a confirmation.
    pub back: Option<String>,
}

/// A form names these in its address. In a field, the browser would change their line breaks, and the page
/// their invisible characters, so they could come back as another tenant or type.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Address {
    pub tenant: Option<String>,
    #[serde(rename = "type")]
    event_type: Option<String>,
}

pub(super) fn millis(time: SystemTime) -> Option<u64> {
    time.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok()
}

impl Choice {
    pub fn of_job(id: &str, died_at: Option<SystemTime>) -> Self {
        Self { job: Some(id.to_owned()), shown: died_at.and_then(millis), ..Self::default() }
    }

    pub fn at(self, address: Address) -> Self {
        let (tenant, event_type) =
            (address.tenant.or(self.tenant), address.event_type.or(self.event_type));
        Self { tenant, event_type, ..self }
    }

    fn died_by(&self) -> Option<SystemTime> {
        self.shown.map(|ms| UNIX_EPOCH.checked_add(Duration::from_millis(ms)).unwrap_or(UNIX_EPOCH))
    }

    pub fn jobs(&self, admin: &Admin) -> DeadJobs {
        let mut jobs = self.handler.iter().fold(admin.dead_jobs(), DeadJobs::handler);
        jobs = self.cause.iter().fold(jobs, DeadJobs::cause);
        jobs = self.tenant.iter().fold(jobs, DeadJobs::tenant);
        self.died_by().into_iter().fold(jobs, DeadJobs::died_by)
    }

    pub fn events(&self, admin: &Admin) -> DeadEvents {
        let mut events = self.event_type.iter().fold(admin.dead_events(), DeadEvents::event_type);
        events = self.tenant.iter().fold(events, DeadEvents::tenant);
        self.died_by().into_iter().fold(events, DeadEvents::died_by)
    }

    /// The id, if it is of one job or one event.
    pub fn id(&self) -> Option<&str> {
        self.job.as_deref().or(self.event.as_deref())
    }

    /// Its retry, and its discard.
    pub fn actions(&self, admin: &Admin) -> Answer<(BulkAction<'static>, BulkAction<'static>)> {
        self.check_filters()?;
        Ok(match self {
            Self { job: Some(id), .. } => (admin.retry_jobs([id]), admin.discard_jobs([id])),
            Self { event: Some(id), .. } => (admin.retry_events([id]), admin.discard_events([id])),
            Self { events: Some(_), .. } => {
                (self.events(admin).retry(), self.events(admin).discard())
            }
            Self { handler: Some(_), .. } => (self.jobs(admin).retry(), self.jobs(admin).discard()),
            _ => return Err(Self::unnamed()),
        })
    }

    /// For a choice without an [`id`](Self::id).
    pub async fn review(&self, admin: &Admin) -> Answer<Review> {
        self.check_filters()?;
        let review = match self {
            Self { events: Some(_), .. } => self.events(admin).review().await,
            Self { handler: Some(_), .. } => self.jobs(admin).review().await,
            _ => return Err(Self::unnamed()),
        };
        review.map_err(|error| Problem::about_handler(self.handler.as_deref(), error))
    }

    fn check_filters(&self) -> Answer<()> {
        if self.events.as_deref().is_some_and(|events| events != "all") {
            return Err(Problem::nothing_changed("“events” takes only “all”; “type” narrows it."));
        }
        let is_of_jobs = self.handler.is_some() || self.cause.is_some();
        let is_of_events = self.events.is_some() || self.event_type.is_some();
        if is_of_jobs && is_of_events {
            return Err(Problem::nothing_changed(
                "Jobs are chosen by handler, and events by type.",
            ));
        }
        Ok(())
    }

    fn unnamed() -> Problem {
        Problem::nothing_changed("The request names no job, event or handler.")
    }

    /// The [`Address`] of a form that has its [`fields`](Self::fields).
    pub fn address(&self, path: &str) -> String {
        link(path, Address { tenant: self.tenant.clone(), event_type: self.event_type.clone() })
    }

    pub fn fields(&self) -> Markup {
        let Self { job, event, events, handler, cause, back, shown, count, .. } = self;
        let [shown, count] = [shown, count].map(|number| number.map(|number| number.to_string()));
        let texts = [
            ("job", job),
            ("event", event),
            ("events", events),
            ("handler", handler),
            ("cause", cause),
        ];
        html! { @for (name, value) in texts.into_iter().chain([("shown", &shown), ("count", &count), ("back", back)]) {
            @if let Some(value) = value { input type="hidden" name=(name) value=(value); }
        } }
    }

    /// `what` tells a screen reader, and the script that keeps the focus, which row they are of.
    pub fn buttons(&self, what: &str) -> Markup {
        // The confirmation takes a look of its own.
        let unbounded = Self { shown: None, ..self.clone() };
        html! {
            form.beside method="post" action=(self.address("retry")) {
                (self.fields())
                button aria-label={ "Retry " (what) } { "Retry" }
                a.button data-asks href=(link("discard", unbounded)) aria-label={ "Discard " (what) } { "Discard" }
            }
        }
    }
}
