//! The one way out over HTTP, so that every call has a timeout.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use axum::http::{HeaderValue, Request, response};
use ureq::Agent;

const TIMEOUT: Duration = Duration::from_secs(15);

/// It follows no redirect and takes no proxy, so it calls only the address that it is given.
static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    let config = Agent::config_builder().timeout_global(Some(TIMEOUT));
    config.max_redirects(0).proxy(None).http_status_as_error(false).build().into()
});

/// Sends JSON, and returns the answer's status and headers, whatever they are.
pub async fn send(mut request: Request<String>) -> Result<response::Parts> {
    request.headers_mut().insert("content-type", HeaderValue::from_static("application/json"));
    tokio::task::spawn_blocking(|| Ok(AGENT.run(request)?.into_parts().0)).await?
}
