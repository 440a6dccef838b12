//! A value that serde can read back arrives exactly as it left, or is refused before any SQL.

use std::iter::repeat_with;

use fastrand::Rng;
use outbox_core::{PublishError, publish, publish_all};
use serde_json::{Value, json};

use crate::support::*;

cases![
    awkward_values_arrive_exactly,
    random_values_arrive_exactly: slow,
    the_largest_and_deepest_payloads_arrive: slow,
    a_refusal_names_its_cause_and_leaves_the_transaction_usable: slow,
];

const MAX_PAYLOAD_BYTES: usize = 8 << 20;

/// A payload of this many levels, the event's own object being the first.
fn nested(levels: usize) -> Values {
    let nested = (1..levels).fold(json!(0), |inner, _| Value::Array(vec![inner]));
    Values { nested, ..Values::default() }
}

fn sized(bytes: usize) -> Result<Values> {
    let overhead = serde_json::to_string(&Values::default())?.len();
    Ok(Values { text: "x".repeat(bytes - overhead), ..Values::default() })
}

async fn assert_arrive(outbox: &Outbox, sent: &[Values]) -> Result<()> {
    outbox.worker(WORKER).drain().await?;
    let arrived = outbox.journal().successes("values")?;
    for values in sent {
        assert!(arrived.contains(&values.fingerprint()), "{:.500}", format!("lost: {values:?}"));
    }
    assert_eq!(arrived.len(), sent.len());
    Ok(())
}

async fn awkward_values_arrive_exactly(outbox: &Outbox) -> Result<()> {
    let values = Values {
        text: "NUL \0, \\u0000, \"quotes\", 'ticks', \r\n, \u{2028}, \u{10ffff}, null, é😀".into(),
        unsigned: (u64::MAX, u128::MAX),
        signed: (i64::MIN, i128::MIN),
        doubles: vec![-0.0, 0.0, f64::MAX, f64::MIN, f64::MIN_POSITIVE, 5e-324, 0.1 + 0.2],
        singles: vec![-0.0, f32::MAX, f32::MIN_POSITIVE, 1e-45],
        optional: Some(-0.0),
        nested: json!({ "\0": [1.0, 1, null], "": {} }),
    };
    // One event and many take different statements.
    outbox.publish(values.clone()).await?;
    outbox.publish_all([values.clone(), values.clone()]).await?;

    outbox.worker(WORKER).drain().await?;
    assert_eq!(outbox.journal().successes("values")?, vec![values.fingerprint(); 3]);
    Ok(())
}

fn random_values(random: &mut Rng) -> Values {
    let character = |random: &mut Rng| match random.bool() {
        true => random.char('\0'..='\x7f'),
        false => random.char(..),
    };
    Values {
        text: (0..random.usize(..60)).map(|_| character(random)).collect(),
        unsigned: (random.u64(..), random.u128(..)),
        signed: (random.i64(..), random.i128(..)),
        doubles: repeat_with(|| f64::from_bits(random.u64(..)))
            .filter(|float| float.is_finite())
            .take(20)
            .collect(),
        singles: repeat_with(|| f32::from_bits(random.u32(..)))
            .filter(|float| float.is_finite())
            .take(20)
            .collect(),
        optional: random.bool().then(|| random.f64()),
        nested: json!([random.f64(), random.u64(..)]),
    }
}

async fn random_values_arrive_exactly(outbox: &Outbox) -> Result<()> {
    let mut random = Rng::with_seed(7);
    let sent: Vec<_> = repeat_with(|| random_values(&mut random)).take(250).collect();
    outbox.publish_all(sent.clone()).await?;
    assert_arrive(outbox, &sent).await
}

async fn the_largest_and_deepest_payloads_arrive(outbox: &Outbox) -> Result<()> {
    let sent = [sized(MAX_PAYLOAD_BYTES)?, nested(100)];
    outbox.publish_all(sent.clone()).await?;
    assert_arrive(outbox, &sent).await
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, PublishError>, cause: &[&str]) {
    match outcome {
        Err(error @ PublishError::Refused { .. }) => assert_mentions(&error.to_string(), cause),
        other => panic!("expected a refusal that mentions {cause:?}, got {other:?}"),
    }
}

async fn a_refusal_names_its_cause_and_leaves_the_transaction_usable(
    outbox: &Outbox,
) -> Result<()> {
    let nan = Values { optional: Some(f64::NAN), ..Values::default() };
    let infinite = Values { doubles: vec![f64::NEG_INFINITY], ..Values::default() };
    let keyed = |key: String| Keyed { key, script: Script::new("keyed") };
    let mut tx = outbox.database().begin().await?;
    publish(tx.open(), &basic("before")).await?;

    assert_refused(publish(tx.open(), &nan).await, &["optional", "NaN"]);
    assert_refused(publish(tx.open(), &infinite).await, &["doubles", "infinity"]);
    assert_refused(publish(tx.open(), &sized(MAX_PAYLOAD_BYTES + 1)?).await, &["8 MiB"]);
    assert_refused(publish(tx.open(), &nested(101)).await, &["100 levels"]);
    assert_refused(publish(tx.open(), &keyed("k".repeat(513))).await, &["ordering key", "512"]);
    assert_refused(publish(tx.open(), &keyed("\0".into())).await, &["ordering key", "NUL"]);
    let long_key = publish(tx.open(), &basic("long key")).dedupe_key("é".repeat(257));
    assert_refused(long_key.await, &["dedupe key", "512"]);
    assert_refused(publish(tx.open(), &basic("never")).delay(Duration::MAX).await, &["years"]);
    assert_refused(publish_all(tx.open(), [&Values::default(), &nan]).await, &["index 1", "NaN"]);

    publish(tx.open(), &keyed("k".repeat(512))).dedupe_key("é".repeat(256)).await?;
    tx.commit().await?;

    outbox.worker(WORKER).drain().await?;
    assert_eq!(event_statuses(outbox).await?, ["dispatched", "dispatched"]);
    assert_eq!(outbox.journal().successes("basic")?, ["before"]);
    assert_eq!(outbox.journal().successes("ordered")?, ["keyed"]);
    Ok(())
}
