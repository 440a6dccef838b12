//! Tells each tenant how its orders ended.

use std::time::{Duration, SystemTime};

use axum::http::{HeaderMap, Request, StatusCode};
use outbox_core::{HandlerError, HandlerResult, RawEvent, State, on_domain_event};
use serde_json::{Value, json};

use crate::client;
use crate::config::Config;

/// The waits are those that Standard Webhooks suggests: about three days in all.
#[on_domain_event(
    "order.closed",
    id = "webhooks.deliver",
    tenant_concurrency = 2,
    tenant_rate = "10/s",
    backoff = ["5s", "5m", "30m", "2h", "5h", "10h", "14h", "20h", "24h"]
)]
async fn deliver(event: RawEvent, State(config): State<Config>) -> HandlerResult {
    let name = event.tenant().unwrap_or_default();
    // Retried, as a worker with newer settings may know the tenant.
    let tenant = config.tenants.get(name).ok_or_else(|| format!("no tenant is named {name:?}"))?;

    let body = json!({
        "type": event.event_type(),
        "timestamp": humantime::format_rfc3339_millis(event.time()).to_string(),
        "data": event.decode::<Value>()?,
    });
    let mut request = Request::post(&tenant.webhook_url).body(body.to_string())?;
    // The event's id is the same on every attempt. So is the job's, but a `webhook-id` may have no dot.
    *request.headers_mut() =
        tenant.webhook_secret.sign(event.id(), SystemTime::now(), request.body())?;

    let answer = client::send(request).await?;
    let failure = format!("the endpoint answered {}", answer.status);
    match (answer.status, retry_after(&answer.headers)) {
        (status, _) if status.is_success() => Ok(()),
        (StatusCode::GONE, _) => Err(HandlerError::unrecoverable(failure)),
        (_, Some(wait)) => Err(HandlerError::from(failure).retry_in(wait)),
        (_, None) => Err(failure.into()),
    }
}

/// Anything but a number of seconds leaves the wait to the list.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    headers.get("retry-after")?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}
