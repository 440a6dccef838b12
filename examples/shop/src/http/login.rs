//! Basic authentication, which a browser asks for by itself.

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use super::App;

pub async fn require_password(State(app): State<App>, request: Request, next: Next) -> Response {
    let login = BASE64_STANDARD.encode(format!("admin:{}", app.config.password));
    let expected = format!("Basic {login}");
    let given = request.headers().get("authorization");
    if given.is_some_and(|given| given.as_bytes().ct_eq(expected.as_bytes()).into()) {
        return next.run(request).await;
    }
    let challenge = [("www-authenticate", r#"Basic realm="shop""#)];
    (StatusCode::UNAUTHORIZED, challenge, "log in as admin").into_response()
}
