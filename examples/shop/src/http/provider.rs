//! The payment provider's webhook.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use outbox_core::PublishError;

use super::App;
use super::error::{ApiError, check_name};
use crate::events::PaymentSettled;
use crate::payments;

/// Answers once the event is stored. A repeat gets the same answer, so that the provider stops.
pub async fn receive(
    State(app): State<App>,
    headers: HeaderMap,
    body: String,
) -> Result<StatusCode, ApiError> {
    let signed = app.config.provider.webhook_secret.verify(&headers, &body);
    signed.map_err(|cause| ApiError::new(StatusCode::UNAUTHORIZED, cause))?;

    let payment: PaymentSettled = serde_json::from_str(&body).map_err(ApiError::invalid)?;
    check_name("payment", &payment.payment)?;
    if payment.cents < 1 {
        return Err(ApiError::invalid("cents is at least 1"));
    }
    match payments::record(&app.pool, &payment, &body).await {
        Ok(()) => Ok(StatusCode::NO_CONTENT),
        Err(error) if matches!(error.downcast_ref(), Some(PublishError::Refused { .. })) => {
            Err(ApiError::invalid(error))
        }
        Err(error) => Err(error.into()),
    }
}
