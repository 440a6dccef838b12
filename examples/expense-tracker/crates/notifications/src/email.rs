//! Notifications by email, and the log of their delivery.

use budgets::ThresholdReached;
use database::{Page, Pool};
use outbox_core::{Context, HandlerResult, State, on_domain_event};
use serde::Serialize;

use crate::Mailer;

/// How one email has fared.
#[derive(Debug, Serialize)]
pub struct Delivery {
    /// The email's subject.
    pub subject: String,
    /// Whether it was accepted.
    pub sent: bool,
    /// How often it was tried.
    pub attempts: i64,
    /// Why the latest failed attempt failed.
    pub last_error: Option<String>,
}

/// The deliveries, in the order they were first tried.
pub async fn list(pool: &Pool, page: Page) -> sqlx::Result<Vec<Delivery>> {
    let rows = sqlx::query_as(
        "SELECT subject, sent, attempts, last_error FROM emails ORDER BY id LIMIT $1 OFFSET $2",
    )
    .bind(page.limit)
    .bind(page.offset)
    .fetch_all(pool)
    .await?;
    let delivery =
        |(subject, sent, attempts, last_error)| Delivery { subject, sent, attempts, last_error };
    Ok(rows.into_iter().map(delivery).collect())
}

/// Takes no `tx`: no rollback unsends an email, and a slow server would hold the transaction open.
#[on_domain_event(
    "budget.threshold_reached",
    id = "notifications.email",
    attempts = 8,
    backoff = "1s",
    timeout = "1m"
)]
async fn notify(
    alert: ThresholdReached,
    context: Context,
    State(mailer): State<Mailer>,
    State(pool): State<Pool>,
) -> HandlerResult {
    let sent = sqlx::query_scalar("SELECT sent FROM emails WHERE job_id = $1")
        .bind(context.job_id())
        .fetch_optional(&pool)
        .await?;
    if sent == Some(true) {
        return Ok(());
    }

    let subject = crate::wording(&alert);
    let outcome = mailer.send(context.job_id(), &subject).await;
    sqlx::query(
        "INSERT INTO emails (job_id, subject, sent, attempts, last_error) VALUES ($1, $2, $3, 1, $4)
         ON CONFLICT (job_id) DO UPDATE
         SET sent = emails.sent OR excluded.sent,
             attempts = emails.attempts + 1,
             last_error = coalesce(excluded.last_error, emails.last_error)",
    )
    .bind(context.job_id())
    .bind(subject)
    .bind(outcome.is_ok())
    .bind(outcome.as_ref().err().map(ToString::to_string))
    .execute(&pool)
    .await?;
    outcome
}
