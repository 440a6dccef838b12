//! Webhooks to tenants, as their endpoints get them.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use outbox_worker::testing::TestOutbox;
use serde_json::json;
use shop::events::OrderClosed;
use shop::story::peer::Peer;
use shop::story::world::{ACME_SECRET, GLOBEX_SECRET, World};
use standardwebhooks::{Webhook, WebhookError};

use crate::kit::Outbox;

/// A world in which acme's endpoint always answers so, and a webhook for it that is due.
async fn acme_answers(
    answer: impl IntoResponse + Clone + Send + Sync + 'static,
) -> (World, Outbox) {
    let acme = Peer::start(move |_, _| answer.clone().into_response()).await.unwrap();
    let world = World { acme, ..World::start().await.unwrap() };
    let outbox = TestOutbox::in_memory().state(world.config().unwrap()).build().await.unwrap();
    let closed = OrderClosed { order: 7, tenant: "acme".into(), outcome: "paid".into() };
    outbox.publish(&closed).await.unwrap();
    (world, outbox)
}

#[tokio::test]
async fn the_standard_verifier_takes_a_webhook_and_refuses_a_tampered_one() {
    let (world, outbox) = acme_answers(StatusCode::OK).await;
    outbox.run_until_idle().await.unwrap();
    let [call] = &world.acme.calls()[..] else { panic!("acme should get one call") };
    assert!(world.globex.calls().is_empty());
    assert_eq!(call.json["type"], "order.closed");
    assert_eq!(call.json["data"], json!({ "order": 7, "tenant": "acme", "outcome": "paid" }));

    let verify =
        |secret, body: &str| Webhook::new(secret).unwrap().verify(body.as_bytes(), &call.headers);
    verify(ACME_SECRET, &call.body).unwrap();
    let tampered = call.body.replace("paid", "expired");
    assert!(matches!(verify(ACME_SECRET, &tampered), Err(WebhookError::InvalidSignature)));
    assert!(matches!(verify(GLOBEX_SECRET, &call.body), Err(WebhookError::InvalidSignature)));
}

#[tokio::test]
async fn a_failing_endpoint_gets_the_same_webhook_after_each_wait_of_the_list() {
    let (world, outbox) = acme_answers(StatusCode::INTERNAL_SERVER_ERROR).await;
    assert!(!outbox.run_allowing_failures().await.unwrap()[0].is_dead());
    for wait in ["5s", "5m", "30m", "2h", "5h", "10h", "14h", "20h", "24h"] {
        let half = humantime::parse_duration(wait).unwrap() / 2;
        outbox.advance(half).await.unwrap();
        // Real time passes too, which could use up the rest of the shortest wait.
        if wait != "5s" {
            outbox.run_until_idle().await.unwrap();
        }
        outbox.advance(half).await.unwrap();
        let failures = outbox.run_allowing_failures().await.unwrap();
        assert_eq!(failures[0].is_dead(), wait == "24h");
    }

    let calls = world.acme.calls();
    assert_eq!(calls.len(), 10);
    let id = &calls[0].headers["webhook-id"];
    assert!(
        calls.iter().all(|call| call.headers["webhook-id"] == id && call.body == calls[0].body)
    );
}

#[tokio::test]
async fn retry_after_takes_the_place_of_the_list() {
    let busy = (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "600")]);
    let (_world, outbox) = acme_answers(busy).await;
    for (seconds, attempts) in [(0, 1), (300, 0), (300, 1)] {
        outbox.advance(Duration::from_secs(seconds)).await.unwrap();
        assert_eq!(outbox.run_allowing_failures().await.unwrap().len(), attempts);
    }
}

#[tokio::test]
async fn an_endpoint_that_is_gone_is_not_tried_again() {
    let (_world, outbox) = acme_answers(StatusCode::GONE).await;
    assert!(outbox.run_allowing_failures().await.unwrap()[0].is_dead());
}

#[tokio::test]
async fn a_redirect_is_a_failure_and_is_not_followed() {
    let elsewhere = Peer::start(|_, _| StatusCode::OK.into_response()).await.unwrap();
    let redirect = (StatusCode::FOUND, [("location", elsewhere.url().to_owned())]);
    let (_world, outbox) = acme_answers(redirect).await;
    assert_eq!(outbox.run_allowing_failures().await.unwrap().len(), 1);
    assert!(elsewhere.calls().is_empty());
}
