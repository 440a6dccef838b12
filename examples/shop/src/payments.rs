//! Calls to the payment provider, and its word that a payment has settled.

use anyhow::Result;
use axum::http::{Request, StatusCode};
use outbox_core::{
    Context, Death, HandlerError, HandlerResult, State, on_dead, on_domain_event, publish_raw,
};
use serde_json::{Value, json};

use crate::client;
use crate::config::Config;
use crate::database::{self, Pool};
use crate::events::{ChargeRequested, PaymentSettled, RefundRequested};

/// Success only means that the provider will try. Its webhook tells of the money.
#[on_domain_event("charge.requested", id = "payments.charge", backoff = ["2s", "10s", "1m"])]
async fn charge(
    event: ChargeRequested,
    context: Context,
    State(config): State<Config>,
) -> HandlerResult {
    let charge = json!({ "order": event.order, "cents": event.cents, "card": event.card });
    call(&config, "charges", context.job_id(), charge).await
}

/// The checkout gives a dead charge's stock back, so nobody should be able to retry that charge.
#[on_dead("payments.charge", id = "payments.drop_charge", discard)]
async fn drop_charge(event: ChargeRequested, death: Death) {
    tracing::info!(event.order, cause = death.error(), "a charge has failed for good");
}

/// The money is owed, so this tries for days. The payment is the key, so none is refunded twice.
#[on_domain_event(
    "refund.requested",
    id = "payments.refund",
    backoff = ["5s", "1m", "10m", "1h", "6h"],
    attempts = 16
)]
async fn refund(event: RefundRequested, State(config): State<Config>) -> HandlerResult {
    let refund = json!({ "payment": event.payment, "cents": event.cents });
    call(&config, "refunds", &format!("refund:{}", event.payment), refund).await
}

async fn call(config: &Config, path: &str, idempotency_key: &str, body: Value) -> HandlerResult {
    let request = Request::post(format!("{}/{path}", config.provider.url.trim_end_matches('/')))
        .header("authorization", format!("Bearer {}", config.provider.api_key))
        .header("idempotency-key", idempotency_key)
        .body(body.to_string())?;
    match client::send(request).await?.status {
        status if status.is_success() => Ok(()),
        StatusCode::PAYMENT_REQUIRED => Err(HandlerError::unrecoverable("the provider declined")),
        status => Err(format!("the provider answered {status}").into()),
    }
}

/// Stores the body of the provider's webhook as it came, once for each payment. `payment` is that body, decoded.
pub async fn record(pool: &Pool, payment: &PaymentSettled, body: &str) -> Result<()> {
    let mut tx = database::begin(pool).await?;
    publish_raw(&mut tx, "payment.settled", body)
        .key(payment.order.to_string())
        .dedupe_key(&payment.payment)
        .await?;
    Ok(tx.commit().await?)
}
