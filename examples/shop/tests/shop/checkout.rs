//! However things fall, the customer has the goods or the money, and never both or neither.

use std::time::Duration;

use outbox_core::HandlerResult;
use outbox_worker::testing::{TestOutbox, every_order};
use shop::checkout::Checkout;
use shop::events::{OrderClosed, PaymentSettled, RefundRequested};
use shop::orders;
use shop::story::world::World;

use crate::kit::{self, ORDER, Outbox, TOTAL, mugs, place, settle};

async fn checkout_alone() -> anyhow::Result<Outbox> {
    kit::open(TestOutbox::in_memory().handlers(["checkout"]).twice_and_shuffled(1)).await
}

/// Checks stock and money against the outcome, given all that the customer has paid.
async fn assert_balanced(outbox: &Outbox, paid: i64) -> HandlerResult {
    let checkout = outbox.instance::<Checkout>(ORDER).await?.ok_or("it has not started")?;
    let outcome = checkout.outcome().ok_or("it has not ended")?;
    let refunds = outbox.published::<RefundRequested>().await?;
    let kept = paid - refunds.iter().map(|refund| refund.cents).sum::<i64>();
    let expected = if outcome == "paid" { (3, TOTAL) } else { (5, 0) };
    assert_eq!((mugs(outbox).await, kept), expected, "mugs left and cents kept when {outcome}");

    let told = outbox.published_for::<OrderClosed>("acme").await?;
    assert_eq!(told.iter().map(|closed| &closed.outcome).collect::<Vec<_>>(), [outcome]);
    assert_eq!(orders::status(outbox.pool(), ORDER).await?.as_deref(), Some(outcome));
    Ok(())
}

#[tokio::test]
async fn a_repeated_webhook_a_cancellation_and_the_timer_in_every_order() {
    let tried = every_order(checkout_alone)
        .action("the order", async |outbox| Ok(place(outbox, 2, "visa").await?))
        .action("the webhook", async |outbox| Ok(settle(outbox, "pay_1", TOTAL).await?))
        .action("the webhook again", async |outbox| Ok(settle(outbox, "pay_1", TOTAL).await?))
        .cancellation::<Checkout>(ORDER)
        .check(async |outbox| assert_balanced(outbox, TOTAL).await)
        .await
        .unwrap();
    assert!(tried.is_every_order() && tried.count() > 24, "{tried:?}");
}

#[tokio::test]
async fn three_payments_of_which_one_is_short_in_every_order() {
    let payment = |id: &str, cents| PaymentSettled { order: ORDER, payment: id.into(), cents };
    let tried = every_order(checkout_alone)
        .action("the order", async |outbox| Ok(place(outbox, 2, "visa").await?))
        .event(payment("pay_1", TOTAL))
        .event(payment("pay_2", TOTAL))
        .event(payment("pay_3", 1))
        .check(async |outbox| assert_balanced(outbox, 2 * TOTAL + 1).await)
        .await
        .unwrap();
    assert!(tried.is_every_order());
}

#[tokio::test]
async fn a_payment_for_what_is_out_of_stock_is_refunded_in_every_order() {
    every_order(checkout_alone)
        .action("an order of six", async |outbox| Ok(place(outbox, 6, "visa").await?))
        .action("the webhook", async |outbox| Ok(settle(outbox, "pay_1", 7200).await?))
        .check(async |outbox| assert_balanced(outbox, 7200).await)
        .await
        .unwrap();
}

#[tokio::test]
async fn the_payment_that_bought_the_goods_is_not_refunded_if_it_comes_again() -> HandlerResult {
    let outbox = checkout_alone().await?;
    place(&outbox, 2, "visa").await?;
    // With no dedupe key, as when that has run out.
    let payment = PaymentSettled { order: ORDER, payment: "pay_1".into(), cents: TOTAL };
    outbox.publish(&payment).await?;
    outbox.publish(&payment).await?;
    outbox.run_until_idle().await?;
    assert_balanced(&outbox, TOTAL).await
}

#[tokio::test]
async fn a_dead_charge_frees_the_stock_and_its_payment_is_refunded() -> HandlerResult {
    let world = World::start().await?;
    let outbox = kit::open(TestOutbox::in_memory().state(world.config()?)).await?;
    place(&outbox, 2, "stolen").await?;
    let failures = outbox.run_allowing_failures().await?;
    assert!(matches!(&failures[..], [charge] if charge.is_dead()), "{failures:?}");
    assert_eq!(orders::status(outbox.pool(), ORDER).await?.as_deref(), Some("declined"));

    settle(&outbox, "pay_1", TOTAL).await?;
    outbox.advance(Duration::from_secs(900)).await?;
    outbox.run_until_idle().await?;
    let paths: Vec<_> = world.provider.calls().into_iter().map(|call| call.path).collect();
    assert_eq!(paths, ["/charges", "/refunds"]);
    assert_balanced(&outbox, TOTAL).await
}

#[tokio::test]
async fn a_declined_card_and_a_payment_in_every_order() {
    let world = World::start().await.unwrap();
    let config = world.config().unwrap();
    let tried =
        every_order(async || kit::open(TestOutbox::in_memory().state(config.clone())).await)
            .action("the order", async |outbox| Ok(place(outbox, 2, "stolen").await?))
            .action("the webhook", async |outbox| Ok(settle(outbox, "pay_1", TOTAL).await?))
            .allowing_failures()
            .check(async |outbox| assert_balanced(outbox, TOTAL).await)
            .await
            .unwrap();
    assert_eq!(tried.count(), 2);
}
