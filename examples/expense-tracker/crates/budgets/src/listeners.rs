//! Turns changes of spending into alerts.
//!
//! These handlers never read the current total. If ten purchases of 9 commit before any is
//! handled, each would find 90 of 100, and all would alert or none would. They judge the step that
//! the event carries, and only one of those is 72 → 81.
//!
//! A deletion cannot raise a total, so nothing here listens for it.

use anyhow::Result;
use database::{Db, Pool};
use outbox_core::{Context, State, current_tx, on_domain_event, publish, unit_of_work};
use rust_decimal::Decimal;
use transactions::{Amount, TotalChange, TransactionCreated, TransactionUpdated};

use crate::ThresholdReached;

#[on_domain_event("transaction.created", id = "budgets.on_created")]
async fn on_created(event: TransactionCreated, context: Context, pool: State<Pool>) -> Result<()> {
    alert_on_crossing(&pool, &context, event.total).await
}

#[on_domain_event("transaction.updated", id = "budgets.on_updated")]
async fn on_updated(event: TransactionUpdated, context: Context, pool: State<Pool>) -> Result<()> {
    for total in event.totals {
        alert_on_crossing(&pool, &context, total).await?;
    }
    Ok(())
}

/// Few changes alert, so only those pay for a transaction; the dedupe key makes a second run safe.
async fn alert_on_crossing(pool: &Pool, context: &Context, total: TotalChange) -> Result<()> {
    let cents = sqlx::query_scalar("SELECT limit_cents FROM budgets WHERE category = $1")
        .bind(total.category.as_str())
        .fetch_optional(pool)
        .await?;
    let Some(limit) = cents.map(Amount::from_cents).transpose()? else { return Ok(()) };
    let Some(percent) = highest_crossed(&total, limit) else { return Ok(()) };

    // From the source event: a replay of it is dropped, and a later crossing is not.
    let key = format!("{}:{}", context.event_id(), total.category);
    let alert = ThresholdReached { category: total.category, percent, spent: total.after, limit };
    unit_of_work(pool, async {
        publish(&mut current_tx::<Db>()?, &alert).dedupe_key(key).await?;
        Ok(())
    })
    .await
}

fn highest_crossed(total: &TotalChange, limit: Amount) -> Option<u8> {
    [100, 80].into_iter().find(|&percent| {
        let threshold = limit.decimal() * Decimal::from(percent) / Decimal::ONE_HUNDRED;
        total.before < threshold && threshold <= total.after
    })
}
