//! Showing one event, and searching for events.

use super::{Admin, EventDetails, FoundEvents, Pending, Result, invalid_input, not_found};
use crate::store::admin::event_of;

const DEFAULT_LIMIT: usize = 50;

/// Reads an event's [`EventDetails`] when awaited. Made by [`Admin::event`].
#[derive(Debug)]
#[must_use = "it does nothing until it is awaited"]
pub struct EventQuery {
    admin: Admin,
    id: String,
    max_payload_chars: usize,
}

/// Searches for events when awaited. Made by [`Admin::find_events`].
#[derive(Debug)]
#[must_use = "it does nothing until it is awaited"]
pub struct EventSearch {
    admin: Admin,
    text: String,
    limit: usize,
}

impl Admin {
    /// What became of the event with this id, or of the event of the job with this id. Fails with
    /// [`NotFound`](crate::ErrorKind::NotFound) if it is not kept.
    pub fn event(&self, id: impl Into<String>) -> EventQuery {
        EventQuery { admin: self.clone(), id: id.into(), max_payload_chars: usize::MAX }
    }

    /// The newest kept events.
    pub fn find_events(&self) -> EventSearch {
        EventSearch { admin: self.clone(), text: String::new(), limit: DEFAULT_LIMIT }
    }
}

impl EventQuery {
    /// Reads at most this many characters of the payload. By default it reads all.
    pub fn max_payload_chars(self, max_payload_chars: usize) -> Self {
        Self { max_payload_chars, ..self }
    }

    async fn run(self) -> Result<EventDetails> {
        let id = self.id.trim();
        let event = event_of(id).ok_or_else(|| {
            invalid_input(format!(
                "{id:?} is neither an event's id nor a job's; `event find` searches by key"
            ))
        })?;
        let max_chars = i32::try_from(self.max_payload_chars).unwrap_or(i32::MAX);
        self.admin.store().await?.event_details(event, max_chars).await?.ok_or_else(|| {
            not_found(format!(
                "no event {id} is kept: it is past its retention, was erased or cancelled, or never committed"
            ))
        })
    }
}

impl IntoFuture for EventQuery {
    type Output = Result<EventDetails>;
    type IntoFuture = Pending<'static, EventDetails>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl EventSearch {
    /// Only those that have this text as their whole id, job id, ordering key or dedupe key.
    /// An empty text matches all.
    pub fn matching(self, text: impl Into<String>) -> Self {
        Self { text: text.into(), ..self }
    }

    /// How many at most. 50 by default.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }
}

impl IntoFuture for EventSearch {
    type Output = Result<FoundEvents>;
    type IntoFuture = Pending<'static, FoundEvents>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { admin, text, limit } = self;
        Box::pin(async move { Ok(admin.store().await?.find_events(&text, limit).await?) })
    }
}
