//! Notifications shown in the app.

use budgets::ThresholdReached;
use database::{Page, Pool, Tx};
use outbox_core::{Context, HandlerResult, on_domain_event};
use serde::Serialize;

/// A message for the user.
#[derive(Debug, Serialize)]
pub struct Notification {
    /// Its number.
    pub id: i64,
    /// Its text.
    pub message: String,
}

/// The notifications, in the order they were made.
pub async fn list(pool: &Pool, page: Page) -> sqlx::Result<Vec<Notification>> {
    let rows =
        sqlx::query_as("SELECT id, message FROM notifications ORDER BY id LIMIT $1 OFFSET $2")
            .bind(page.limit)
            .bind(page.offset)
            .fetch_all(pool)
            .await?;
    Ok(rows.into_iter().map(|(id, message)| Notification { id, message }).collect())
}

#[on_domain_event("budget.threshold_reached", id = "notifications.in_app")]
async fn notify(alert: ThresholdReached, context: Context, tx: &mut Tx<'_>) -> HandlerResult {
    sqlx::query(
        "INSERT INTO notifications (event_id, message) VALUES ($1, $2) ON CONFLICT DO NOTHING",
    )
    .bind(context.event_id())
    .bind(crate::wording(&alert))
    .execute(&mut **tx)
    .await?;
    Ok(())
}
