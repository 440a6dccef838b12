//! Who may ask, and what a browser may do with the answer.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use constant_time_eq::constant_time_eq;
use headers::authorization::{Basic, Bearer};
use headers::{Authorization, HeaderMapExt, Host, Origin};

use super::App;
use super::page::Problem;

const TURN_WITHIN: Duration = Duration::from_secs(10);
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(super) async fn protect(State(app): State<App>, request: Request, next: Next) -> Response {
    let forbidden =
        |why| Problem::new(StatusCode::FORBIDDEN, "Nothing was changed", why).into_response();
    let mut response = match request.method().is_safe() {
        false if app.read_only => forbidden("This dashboard is read-only."),
        false if !is_from_here(request.headers()) => {
            forbidden("The request did not come from the dashboard's own pages.")
        }
        _ => next.run(request).await,
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// No page can set these headers. Browsers send the first only over HTTPS and to loopback.
fn is_from_here(headers: &HeaderMap) -> bool {
    match (
        headers.get("sec-fetch-site"),
        headers.typed_get::<Origin>(),
        headers.typed_get::<Host>(),
    ) {
        (Some(site), ..) => site == "same-origin",
        (None, Some(origin), Some(host)) => {
            (origin.hostname(), origin.port()) == (host.hostname(), host.port())
        }
        _ => false,
    }
}

pub(super) async fn take_turn(State(app): State<App>, request: Request, next: Next) -> Response {
    match tokio::time::timeout(TURN_WITHIN, app.turns.acquire()).await {
        Ok(_turn) => next.run(request).await,
        Err(_) => {
            let why = "Other requests have waited on the database for ten seconds.";
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, "The dashboard is busy", why)
                .into_response()
        }
    }
}

/// Admits who has the token or, if there is none, who asks for this machine by a loopback name.
pub fn admit_only(token: Option<&str>, router: Router) -> Router {
    router.layer(from_fn_with_state(token.map(Arc::from), admit))
}

async fn admit(State(token): State<Option<Arc<str>>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    match token {
        Some(token) if !has_token(headers, &token) => {
            let challenge =
                [(header::WWW_AUTHENTICATE, r#"Basic realm="domain-outbox", charset="UTF-8""#)];
            (StatusCode::UNAUTHORIZED, challenge, "Give the token as the password.\n")
                .into_response()
        }
        // Another site can point a name of its own at 127.0.0.1, and would then be the same origin.
        None if !headers.typed_get().is_some_and(|host: Host| is_loopback(host.hostname())) => {
            (StatusCode::FORBIDDEN, "Without a token, the dashboard answers only as localhost.\n")
                .into_response()
        }
        _ => next.run(request).await,
    }
}

fn has_token(headers: &HeaderMap, token: &str) -> bool {
    let is_token = |given: &str| constant_time_eq(given.as_bytes(), token.as_bytes());
    headers.typed_get().is_some_and(|basic: Authorization<Basic>| is_token(basic.password()))
        || headers.typed_get().is_some_and(|bearer: Authorization<Bearer>| is_token(bearer.token()))
}

fn is_loopback(name: &str) -> bool {
    let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
    name.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.to_canonical().is_loopback())
}
