//! Showing one event, and searching for events.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::tenants::check_tenant;
use super::{
    Admin, EventDetails, EventState, EventSummary, Pending, Result, invalid_input, not_found,
};
use crate::phrases::unquoted;
use crate::store::admin::{EventFilter, event_of};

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
    filter: EventFilter,
    before: Option<String>,
    limit: usize,
    patience: Duration,
}

/// What a search for events found.
#[derive(Clone, Debug, Default, Serialize)]
pub struct FoundEvents {
    events: Vec<EventSummary>,
    has_more: bool,
    #[serde(skip)]
    next: Option<String>,
    #[serde(skip)]
    searched_back_to: Option<SystemTime>,
}

impl FoundEvents {
    /// The events, newest first.
    pub fn events(&self) -> &[EventSummary] {
        &self.events
    }

    /// Whether older events match too, or may, as the search ran out of time.
    pub fn has_more(&self) -> bool {
        self.has_more
    }

    /// What [`EventSearch::after`] takes to go on from here, unless this is the end.
    pub fn next(&self) -> Option<&str> {
        self.next.as_deref()
    }

    /// How far back it had got, if it ran out of [time](EventSearch::within).
    pub fn searched_back_to(&self) -> Option<SystemTime> {
        self.searched_back_to
    }
}

impl Admin {
    /// What became of the event with this id, or of the event of the job with this id. Fails with
    /// [`NotFound`](crate::ErrorKind::NotFound) if it is not kept.
    pub fn event(&self, id: impl Into<String>) -> EventQuery {
        EventQuery { admin: self.clone(), id: id.into(), max_payload_chars: usize::MAX }
    }

    /// The newest kept events, to narrow down.
    ///
    /// Keys and states have indexes. For a type, a tenant or a correlation id it reads the events from the
    /// newest back, at a few million a second, until it has enough.
    pub fn find_events(&self) -> EventSearch {
        let (text, filter, before) = Default::default();
        EventSearch {
            admin: self.clone(),
            text,
            filter,
            before,
            limit: DEFAULT_LIMIT,
            patience: Duration::MAX,
        }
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
    /// Only those that have this text as their whole id, job id, ordering key or dedupe key, or if
    /// no event has, as their type or correlation id. Quotes around it do no harm. An empty text matches all.
    pub fn matching(self, text: impl Into<String>) -> Self {
        Self { text: text.into(), ..self }
    }

    /// How many at most. 50 by default.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Only those of this type, or of a pattern such as `order.*`.
    pub fn event_type(mut self, name: impl Into<String>) -> Self {
        self.filter.event_type = Some(name.into());
        self
    }

    /// Only those of exactly this tenant.
    pub fn tenant(mut self, tenant: impl Into<String>) -> Self {
        self.filter.tenant = Some(tenant.into());
        self
    }

    /// Only those of one chain. Quotes around its id do no harm.
    pub fn correlation_id(mut self, id: impl Into<String>) -> Self {
        self.filter.correlation_id = Some(id.into());
        self
    }

    /// Only those that have come to this.
    pub fn state(mut self, state: EventState) -> Self {
        self.filter.state = Some(state);
        self
    }

    /// Only those that were published at most this long ago.
    pub fn since(mut self, age: Duration) -> Self {
        self.filter.since = Some(age);
        self
    }

    /// Only those that were published at least this long ago.
    pub fn until(mut self, age: Duration) -> Self {
        self.filter.until = Some(age);
        self
    }

    /// Goes on where an earlier search with the same filters ended, given its [`next`](FoundEvents::next).
    pub fn after(self, next: impl Into<String>) -> Self {
        Self { before: Some(next.into()), ..self }
    }

    /// Stops after about this long, with what it has found so far. By default it searches to the end.
    pub fn within(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    async fn run(self) -> Result<FoundEvents> {
        let Self { admin, text, mut filter, before, limit, patience } = self;
        filter.tenant.as_deref().map(check_tenant).transpose()?;
        if filter.since.zip(filter.until).is_some_and(|(since, until)| since < until) {
            return Err(invalid_input("`since` is later than `until`"));
        }
        let before = match before.as_deref().map(str::parse) {
            Some(Ok(row @ 0..)) => row,
            Some(_) => return Err(invalid_input("that is not where a search has ended")),
            None => i64::MAX,
        };
        // No event holds NUL, and Postgres would fail the statement.
        let has_nul = |text: &String| text.contains('\0');
        if filter.event_type.iter().chain(&filter.correlation_id).chain([&text]).any(has_nul) {
            return Ok(FoundEvents::default());
        }
        let store = admin.store().await?;
        let mut named = None;
        if let Some(id) = event_of(&text) {
            named = store.event_summary(id).await?.filter(|_| before == i64::MAX);
        }
        for spelling in [&*text, text.trim(), unquoted(&text)] {
            if filter.key.is_none() && !spelling.is_empty() && store.is_key(spelling).await? {
                filter.key = Some(spelling.to_owned());
            }
        }
        let mut found = FoundEvents::default();
        if filter.key.is_some() || named.is_none() {
            let rest = Some(unquoted(&text)).filter(|_| filter.key.is_none() && !text.is_empty());
            match rest {
                Some(pattern) if pattern.ends_with(".*") && filter.event_type.is_none() => {
                    filter.event_type = Some(pattern.to_owned());
                }
                _ => filter.type_or_correlation_id = rest.map(str::to_owned),
            }
            let searched = store.search_events(&filter, before, limit, patience).await?;
            found = FoundEvents {
                events: searched.events,
                has_more: searched.reached_row.is_some(),
                next: searched.reached_row.map(|row| row.to_string()),
                searched_back_to: searched.reached_time.map(|time| time.time()),
            };
        }
        let is_listed = |event: &EventSummary| {
            found.events.iter().any(|one| one.event_id() == event.event_id())
        };
        let named = named.filter(|event| !is_listed(event) && found.events.len() < limit);
        found.events.extend(named);
        Ok(found)
    }
}

impl IntoFuture for EventSearch {
    type Output = Result<FoundEvents>;
    type IntoFuture = Pending<'static, FoundEvents>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
