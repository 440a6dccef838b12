//! What a change did, told on the page that it was made from.
//!
//! It travels in the address, as numbers and fixed words, so that a link cannot make a page say anything else.

use axum::http::{HeaderMap, Uri, header};
use axum::response::Redirect;
use maud::{Markup, html};
use outbox_engine::admin::{HandlerState, Obstacle};
use outbox_engine::phrases::counted;
use serde::{Deserialize, Serialize};

use crate::parts::link;

/// The pages that have buttons.
const ORIGINS: [&str; 6] = ["overview", "dead", "event", "handler", "instance", "tenant"];
const PARAMETERS: [&str; 4] = ["retried", "discarded", "but", "now"];

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(super) struct Notice {
    pub retried: Option<u64>,
    pub discarded: Option<u64>,
    pub but: Option<Caveat>,
    pub now: Option<Switched>,
}

/// Why what was retried is not going to run. The worst comes first.
#[derive(Clone, Copy, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub(super) enum Caveat {
    Unhandled,
    Retired,
    Missing,
    Paused,
    Unserved,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Switched {
    Paused,
    Resumed,
    StillPaused,
    Cancelling,
}

impl Caveat {
    pub fn of(obstacle: &Obstacle) -> Self {
        match obstacle {
            Obstacle::Unhandled(_) => Self::Unhandled,
            Obstacle::Handler(_, HandlerState::Retired) => Self::Retired,
            Obstacle::Handler(_, HandlerState::Missing) => Self::Missing,
            Obstacle::Handler(_, HandlerState::Paused) => Self::Paused,
            _ => Self::Unserved,
        }
    }

    fn text(self) -> &'static str {
        match self {
            Self::Unhandled => "an event that no handler takes is dead again at once",
            Self::Retired => "the handler is retired, so nothing will run its jobs",
            Self::Missing => {
                "the handler is missing from its workers, so its jobs will be dead again"
            }
            Self::Paused => "the handler is paused, so its jobs wait",
            Self::Unserved => "no worker runs the handler, so its jobs wait",
        }
    }
}

impl Notice {
    pub fn markup(self) -> Markup {
        let letters = |count| counted(count, "dead letter");
        let (tone, text) = match self {
            Self { retried: Some(0), .. } => {
                ("wary", "Nothing was retried: that is no longer dead.".into())
            }
            Self { retried: Some(count), but: Some(caveat), .. } => {
                ("wary", format!("Put {} back, but {}.", letters(count), caveat.text()))
            }
            Self { retried: Some(count), .. } => ("good", format!("Retried {}.", letters(count))),
            Self { discarded: Some(0), .. } => {
                ("wary", "Nothing was discarded: that is no longer dead.".into())
            }
            Self { discarded: Some(count), .. } => {
                ("good", format!("Discarded {}.", letters(count)))
            }
            Self { now: Some(Switched::Paused), .. } => ("good", "Paused.".into()),
            Self { now: Some(Switched::Resumed), .. } => ("good", "Resumed.".into()),
            Self { now: Some(Switched::StillPaused), .. } => {
                ("wary", "That pause has ended, but another still holds.".into())
            }
            Self { now: Some(Switched::Cancelling), .. } => {
                ("good", "It will be cancelled as soon as a worker gets to it.".into())
            }
            _ => ("good", String::new()),
        };
        html! { p #notice .(tone) role="status" { (text) } }
    }

    /// Leads to `page`, which is a relative address, and tells this there.
    pub fn tell_at(self, page: &str) -> Redirect {
        match (link("", self), page.contains('?')) {
            (query, true) => Redirect::to(&format!("{page}{}", query.replacen('?', "&", 1))),
            (query, false) => Redirect::to(&format!("{page}{query}")),
        }
    }
}

/// The page that a browser has come from, with its filter and its page number.
pub(super) fn came_from(headers: &HeaderMap) -> Option<String> {
    own_page(headers.get(header::REFERER)?.to_str().ok()?)
}

/// The relative address of one of the dashboard's pages, without an earlier notice. `None` for any other.
pub(super) fn own_page(address: &str) -> Option<String> {
    let (path, query) = address.split_once('?').unwrap_or((address, ""));
    let name = path.rsplit('/').next().filter(|name| ORIGINS.contains(name))?;
    let is_kept = |pair: &&str| {
        !pair.is_empty() && !PARAMETERS.contains(&pair.split('=').next().unwrap_or_default())
    };
    let page = match Vec::from_iter(query.split('&').filter(is_kept)).join("&") {
        query if query.is_empty() => name.to_owned(),
        query => format!("{name}?{query}"),
    };
    // A redirect takes only what can stand in a header.
    (page.is_ascii() && !page.contains('#') && format!("/{page}").parse::<Uri>().is_ok())
        .then_some(page)
}
