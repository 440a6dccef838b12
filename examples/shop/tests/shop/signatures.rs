//! The shop's verifier, against the signer of the Standard Webhooks project.

use std::time::UNIX_EPOCH;

use axum::http::HeaderMap;
use shop::signature::Secret;
use shop::story::world::{ACME_SECRET, PROVIDER_SECRET};
use standardwebhooks::Webhook;

/// The headers of a webhook that was signed so many seconds ago.
pub fn signed(secret: &str, age: i64, body: &str) -> HeaderMap {
    let timestamp = UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed() - age;
    let signature = Webhook::new(secret).unwrap().sign("msg_1", timestamp, body.as_bytes());
    let mut headers = HeaderMap::new();
    headers.insert("webhook-id", "msg_1".parse().unwrap());
    headers.insert("webhook-timestamp", timestamp.into());
    headers.insert("webhook-signature", signature.unwrap().parse().unwrap());
    headers
}

fn is_taken(headers: &HeaderMap, body: &str) -> bool {
    Secret::try_from(PROVIDER_SECRET.to_owned()).unwrap().verify(headers, body).is_ok()
}

#[test]
fn only_a_recent_untouched_webhook_of_the_right_key_is_taken() {
    assert!(is_taken(&signed(PROVIDER_SECRET, 0, "{}"), "{}"));
    assert!(!is_taken(&signed(PROVIDER_SECRET, 0, "{}"), "{ }"));
    assert!(!is_taken(&signed(PROVIDER_SECRET, 600, "{}"), "{}"));
    assert!(!is_taken(&signed(PROVIDER_SECRET, -600, "{}"), "{}"));
    assert!(!is_taken(&signed(ACME_SECRET, 0, "{}"), "{}"));
    assert!(!is_taken(&HeaderMap::new(), "{}"));
}

#[test]
fn one_good_signature_among_several_is_enough() {
    let mut headers = signed(PROVIDER_SECRET, 0, "{}");
    let both = format!("v1,b2xk {}", headers["webhook-signature"].to_str().unwrap());
    headers.insert("webhook-signature", both.parse().unwrap());
    assert!(is_taken(&headers, "{}"));
}
