//! Who may ask, and what a browser may do with the answer.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use constant_time_eq::constant_time_eq;
use headers::authorization::{Basic, Bearer};
use headers::{Authorization, HeaderMapExt, Host, Origin};

use crate::App;
use crate::frame::{Problem, frame, unknown_path};

const TURN_WITHIN: Duration = Duration::from_secs(10);
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(super) async fn protect(State(app): State<App>, request: Request, next: Next) -> Response {
    let forbidden =
        |why| Problem::new(StatusCode::FORBIDDEN, "Nothing was changed", why).into_response();
    match request.method().is_safe() {
        false if app.read_only => forbidden("This dashboard is read-only."),
        false if !is_from_here(request.headers()) => {
            forbidden("The request did not come from the dashboard's own pages.")
        }
        _ => next.run(request).await,
    }
}

pub(super) async fn restrict(request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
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
    match (headers.get("sec-fetch-site"), headers.typed_get::<Origin>()) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => ["host", "x-forwarded-host"].into_iter().any(|name| {
            let host = headers.get(name).and_then(|host| Authority::try_from(host.as_bytes()).ok());
            // A proxy may leave out the port.
            host.is_some_and(|host| {
                host.host().eq_ignore_ascii_case(origin.hostname())
                    && host.port_u16().is_none_or(|port| Some(port) == origin.port())
            })
        }),
        // A browser names the origin of every POST, so this is a script. None sends a token unasked.
        (None, None) => {
            !headers.contains_key(header::ORIGIN)
                && headers.typed_get::<Authorization<Bearer>>().is_some()
        }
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

/// Admits who has the token or, if there is none, who asks for this machine by a loopback name. It is
/// for a dashboard that is a whole server, and so answers unknown paths too.
pub fn admit_only(token: Option<&str>, router: Router) -> Router {
    let unknown = any(unknown_path).layer(from_fn(frame)).layer(from_fn(restrict));
    router.fallback_service(unknown).layer(from_fn_with_state(token.map(Arc::from), admit))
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
