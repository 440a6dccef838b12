//! The frame around every page: the header, what the last change did, and how old the page is.

use std::time::SystemTime;

use axum::Extension;
use axum::body::to_bytes;
use axum::extract::{Query, Request};
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use outbox_engine::phrases::is_deceptive;
use outbox_engine::{Error, ErrorKind};

use crate::notice::Notice;
use crate::parts::time;

const SECTIONS: [(&str, &str); 6] = [
    ("overview", "Overview"),
    ("flow", "Flow"),
    ("events", "Events"),
    ("processes", "Processes"),
    ("dead", "Dead letters"),
    ("workers", "Workers"),
];
/// Of what axum says of a request that it cannot read.
const MAX_REJECTION_BYTES: usize = 4096;

pub(super) type Answer<T = Page> = Result<T, Problem>;

/// A page without its frame, which [`frame`] adds.
#[derive(Clone)]
pub(super) struct Page {
    section: &'static str,
    title: String,
    /// What updates leave alone, as someone may be typing in it.
    head: Markup,
    content: Markup,
    is_live: bool,
}

pub(super) fn page(section: &'static str, title: &str, content: Markup) -> Page {
    Page { section, title: title.to_owned(), head: Markup::default(), content, is_live: true }
}

impl Page {
    pub fn with_head(self, head: Markup) -> Self {
        Self { head, ..self }
    }

    /// For a question, which must not change while it is being answered.
    pub fn still(self) -> Self {
        Self { is_live: false, ..self }
    }

    /// `root` leads from the address that was asked for to the dashboard's own.
    fn document(self, root: &str, notice: Notice) -> String {
        let document = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · Outbox" }
                    link rel="icon" href={ (root) "icon.svg" };
                    link rel="stylesheet" href={ (root) "style.css" };
                    script src={ (root) "live.js" } defer {}
                }
                body {
                    header {
                        a.skip href="#main" { "Skip to the content" }
                        a.brand href={ (root) "overview" } { img src={ (root) "icon.svg" } alt="" width="24" height="24"; "Outbox" }
                        nav aria-label="Sections" { @for (path, name) in SECTIONS {
                            a href={ (root) (path) } aria-current=[(path == self.section).then_some("page")] { (name) }
                        } }
                        form role="search" action={ (root) "events" } {
                            input #search type="search" name="q" placeholder="Find an id, key or type" aria-label="Find events or instances by id, key, type or correlation id";
                        }
                    }
                    main #main tabindex="-1" { (self.head) div #content data-live[self.is_live] { (self.content) } }
                    footer {
                        (notice.markup())
                        div #stale role="alert" {}
                        div #freshness {
                            span #age { "As of " (time(SystemTime::now())) }
                            button #show type="button" hidden { "Show the changes" }
                            button #live type="button" aria-pressed="true" title="Update by itself" hidden { "Live" }
                        }
                    }
                    dialog #question aria-label="Confirmation" {}
                }
            }
        };
        let mut legible = String::new();
        for character in document.into_string().chars() {
            if is_deceptive(character) {
                legible.extend(character.escape_unicode());
            } else {
                legible.push(character);
            }
        }
        legible
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

/// Frames each [`Page`], and makes one of what axum answers to a request that it cannot read.
pub(super) async fn frame(request: Request, next: Next) -> Response {
    let notice = Query::try_from_uri(request.uri()).map(|Query(notice)| notice).unwrap_or_default();
    let root = "../".repeat(request.uri().path().matches('/').count().saturating_sub(1));
    let can_repeat = request.method() == Method::GET;
    let (mut head, body) = next.run(request).await.into_parts();
    let page = match head.extensions.remove::<Page>() {
        Some(page) => page,
        None if head.status.is_client_error() => {
            let said = to_bytes(body, MAX_REJECTION_BYTES).await.unwrap_or_default();
            rejection(head.status, &String::from_utf8_lossy(&said)).page()
        }
        None => return Response::from_parts(head, body),
    };
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.remove(header::CONTENT_TYPE);
    let page = Page { is_live: page.is_live && can_repeat, ..page };
    (head, Html(page.document(&root, notice))).into_response()
}

fn rejection(status: StatusCode, said: &str) -> Problem {
    // axum names the parameter after a preamble, and then quotes a parser.
    let parameter = said.split(": ").nth(1).filter(|name| !name.contains(' '));
    let why = match (status, parameter) {
        (StatusCode::METHOD_NOT_ALLOWED, _) => {
            "Only the dashboard's own buttons lead to this address.".into()
        }
        (StatusCode::UNSUPPORTED_MEDIA_TYPE, _) => {
            "Send a form, as application/x-www-form-urlencoded.".into()
        }
        (_, Some(name)) if said.contains("unknown field") => {
            format!("This address takes no “{name}”. Nothing was changed.")
        }
        (_, Some(name)) => format!("The value of “{name}” is not one that this page takes."),
        _ => "A part of it is missing, or is there twice.".into(),
    };
    Problem::new(status, "This request cannot be read", why).still()
}

pub(super) async fn unknown_path() -> Problem {
    Problem::new(
        StatusCode::NOT_FOUND,
        "No such page",
        "The links above lead to all that there are.",
    )
    .still()
}

pub(super) struct Problem {
    status: StatusCode,
    title: &'static str,
    why: String,
    is_live: bool,
}

impl Problem {
    pub fn new(status: StatusCode, title: &'static str, why: impl Into<String>) -> Self {
        Self { status, title, why: why.into(), is_live: true }
    }

    pub fn nothing_changed(why: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "Nothing was changed", why)
    }

    /// For an error of a request that may name a handler.
    pub fn about_handler(handler: Option<&str>, error: Error) -> Self {
        match (handler, error.kind()) {
            (Some(handler), ErrorKind::NotFound) => Self::new(
                StatusCode::NOT_FOUND,
                "No such handler",
                format!("None has the id {handler}."),
            ),
            (_, ErrorKind::InvalidInput) => Self::nothing_changed(error.to_string()),
            _ => error.into(),
        }
    }

    fn still(self) -> Self {
        Self { is_live: false, ..self }
    }

    fn page(self) -> Page {
        let content = html! { div.card.empty { h1 { (self.title) } p #why { (self.why) } } };
        Page { is_live: self.is_live, ..page("", self.title, content) }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        tracing::warn!(%error, "the dashboard cannot use the outbox");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "Cannot reach the outbox", error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, self.page()).into_response()
    }
}
