//! Which claims share a payload.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use outbox_core::engine_api::{EventId, StoredEvent};

use crate::queue::chunk::JobChunk;
use crate::queue::claim::ClaimedChunk;
use crate::scheduler::payload::Payload;
use crate::scheduler::recent_payloads::{MAX_BYTES_IN_PERIOD, PERIOD, RecentPayloads};

const RELAYED_AT: i64 = 5;

fn keep(recent: &mut RecentPayloads, row: i64, bytes: usize, now: Instant) {
    let event = Arc::new(StoredEvent {
        id: EventId { row, nonce: 0 },
        event_type: String::new(),
        version: 1,
        payload: String::new(),
        ordering_key: None,
        tenant: None,
        priority: Default::default(),
        created_ms: 0,
        origin: None,
        lineage: Ok(Default::default()),
    });
    recent.keep(&[(row, Payload::Loaded { event, bytes, relayed_at: RELAYED_AT })].into(), now);
}

fn chunk() -> ClaimedChunk {
    let chunk = ClaimedChunk::of(&JobChunk::new(256, 1, vec![1, 2, 3], 0));
    ClaimedChunk { relayed_at: Some(RELAYED_AT), ..chunk }
}

fn shared(recent: &RecentPayloads, chunk: ClaimedChunk) -> usize {
    let mut payloads = HashMap::new();
    recent.share(&chunk, &mut payloads);
    payloads.len()
}

#[test]
fn only_the_first_run_of_the_same_event_shares_it() {
    let now = Instant::now();
    let mut recent = RecentPayloads::new(now);
    keep(&mut recent, 1, 10, now);
    assert_eq!(shared(&recent, chunk()), 1);
    assert_eq!(shared(&recent, ClaimedChunk { attempts: 1, ..chunk() }), 0);
    assert_eq!(shared(&recent, ClaimedChunk { replay: Some(9), ..chunk() }), 0);
    assert_eq!(shared(&recent, ClaimedChunk { relayed_at: Some(6), ..chunk() }), 0);
}

#[test]
fn it_is_bounded_in_time_and_in_bytes() {
    let now = Instant::now();
    let mut recent = RecentPayloads::new(now);
    (1..=3).for_each(|row| keep(&mut recent, row, MAX_BYTES_IN_PERIOD, now));
    assert_eq!(shared(&recent, chunk()), 2);
    recent.expire(now + PERIOD * 3 / 2);
    assert_eq!(shared(&recent, chunk()), 1);
    recent.expire(now + PERIOD * 2);
    assert_eq!(shared(&recent, chunk()), 0);
}
