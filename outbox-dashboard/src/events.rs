//! Finding events: by a word, and by type, time, tenant and what became of them.

use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use outbox_engine::ErrorKind;
use outbox_engine::admin::{Admin, EventSearch, EventState, EventSummary, FoundEvents, Page};
use outbox_engine::phrases::{parse_age, unquoted};
use serde::{Deserialize, Serialize};

use crate::App;
use crate::frame::{Answer, page};
use crate::parts::{badge, empty, event_link, key_link, link, table, time};
use crate::tenants::tenant_link;

const PAGE_SIZE: usize = 50;
/// A search through many events stops after this long, and its page leads on from there.
const PATIENCE: Duration = Duration::from_millis(120);

/// An empty field is no filter.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Filter {
    #[serde(alias = "id", skip_serializing_if = "String::is_empty")]
    q: String,
    #[serde(rename = "type", skip_serializing_if = "String::is_empty")]
    event_type: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    state: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    tenant: String,
    #[serde(alias = "correlation_id", skip_serializing_if = "String::is_empty")]
    correlation: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    since: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    until: String,
    after: Option<String>,
}

impl Filter {
    /// The error names the field that cannot be read.
    fn search(&self, admin: &Admin) -> Result<EventSearch, String> {
        let given = |text: &str| Some(text.to_owned()).filter(|text| !text.trim().is_empty());
        let age = |name, text| {
            given(text)
                .map(|text| parse_age(&text))
                .transpose()
                .map_err(|flaw| format!("{name}: {flaw}"))
        };
        let state = given(&self.state)
            .map(|state| state.parse())
            .transpose()
            .map_err(|flaw| format!("State: {flaw}"))?;
        let mut search = admin.find_events().matching(given(&self.q).unwrap_or_default());
        search =
            given(unquoted(&self.event_type)).into_iter().fold(search, EventSearch::event_type);
        search = given(&self.tenant).into_iter().fold(search, EventSearch::tenant);
        search = given(&self.correlation).into_iter().fold(search, EventSearch::correlation_id);
        search = state.into_iter().fold(search, EventSearch::state);
        search = age("Since", &self.since)?.into_iter().fold(search, EventSearch::since);
        search = age("Until", &self.until)?.into_iter().fold(search, EventSearch::until);
        Ok(self.after.iter().fold(search, EventSearch::after).limit(PAGE_SIZE).within(PATIENCE))
    }

    fn page(&self, after: Option<&str>) -> String {
        link("events", Self { after: after.map(str::to_owned), ..self.clone() })
    }

    fn is_empty(&self) -> bool {
        !self.page(None).contains('?')
    }

    fn form(&self) -> Markup {
        let field = |label: &str, name: &str, value: &str, hint: &str| {
            html! { label { (label) input name=(name) value=(value) placeholder=(hint); } }
        };
        html! {
            h1 { @if self.q.is_empty() { "Events" } @else { "Events for “" bdi { (self.q) } "”" } }
            form.card.filter action="events" aria-label="Filter" {
                @if !self.q.is_empty() { input type="hidden" name="q" value=(self.q); }
                (field("Type", "type", &self.event_type, "order.*"))
                label { "State" select name="state" {
                    option value="" { "any" }
                    @for state in EventState::KNOWN { option selected[self.state == state.to_string()] { (state) } }
                } }
                (field("Tenant", "tenant", &self.tenant, ""))
                (field("Correlation id", "correlation", &self.correlation, ""))
                (field("Since", "since", &self.since, "2h"))
                (field("Until", "until", &self.until, "2026-01-31 03:00"))
                div.beside { button { "Filter" } @if !self.is_empty() { a href="events" { "Clear" } } }
            }
        }
    }
}

pub(super) async fn search(
    State(app): State<App>,
    Query(filter): Query<Filter>,
) -> Answer<Response> {
    let found = match filter.search(&app.admin) {
        Ok(search) => match search.await {
            Err(error) if error.kind() == ErrorKind::InvalidInput => Err(error.to_string()),
            found => Ok(found?),
        },
        Err(flaw) => Err(flaw),
    };
    let found = match found {
        Ok(found) => found,
        Err(flaw) => {
            let refusal = page("events", "Events", empty("This filter cannot be read", &flaw));
            return Ok(
                (StatusCode::BAD_REQUEST, refusal.with_head(filter.form()).still()).into_response()
            );
        }
    };
    if let [event] = found.events()
        && filter.q.to_ascii_lowercase().contains(event.event_id())
    {
        return Ok(Redirect::to(&event_link(event.event_id())).into_response());
    }
    let instances = match unquoted(&filter.q) {
        "" => Vec::new(),
        id => app.admin.instances().id(id).list(Page::new(0, PAGE_SIZE)).await?,
    };
    let content = html! {
        @if !instances.is_empty() { h2 { "Instances with this id" } (crate::processes::listed(&instances)) h2 { "Events" } }
        (results(&filter, &found, instances.is_empty()))
    };
    Ok(page("events", "Events", content).with_head(filter.form()).into_response())
}

/// With `may_go_on`, the script follows the link of a search that has found nothing so far.
fn results(filter: &Filter, found: &FoundEvents, may_go_on: bool) -> Markup {
    let events = found.events();
    html! {
        @if !events.is_empty() {
            (listed("Events", events))
        } @else if found.has_more() {
            (empty("None so far", "The search is not over."))
        } @else if filter.is_empty() && filter.after.is_none() {
            (empty("No events yet", "An event appears here as soon as its transaction commits."))
        } @else if filter.q.is_empty() {
            (empty("No kept event matches", "A tenant must be exact, with no quotes or spaces around it. A date alone is its midnight, in UTC."))
        } @else {
            (empty("No kept event matches", "A search takes a whole event id, job id, ordering key, dedupe key, type or correlation id."))
        }
        @if filter.after.is_some() || found.has_more() { nav.beside.pages aria-label="Pages" {
            @if filter.after.is_some() { a.button href=(filter.page(None)) { "Newest" } }
            @if let Some(reached) = found.searched_back_to() { span.quiet { "Searched back to " (time(reached)) } }
            @if found.has_more() {
                a.button data-goes-on[may_go_on && events.is_empty()] href=(filter.page(found.next())) {
                    @if found.searched_back_to().is_some() { "Search older" } @else { "Older" }
                }
            }
        } }
    }
}

pub(super) fn listed(label: &str, events: &[EventSummary]) -> Markup {
    let rows = html! { @for event in events { tr {
        th scope="row" { a href=(event_link(event.event_id())) { (event.event_type()) } small { (event.event_id()) } }
        td { (badge(event.state())) }
        td.text { @if let Some(key) = event.key() { (key_link(key)) } @if let Some(tenant) = event.tenant() { small { "tenant " (tenant_link(tenant)) } } }
        td { (time(event.created_at())) }
    } } };
    table(label, &["Event", "State", "Key", "Published"], rows)
}
