//! Reads the jobs that `outbox_v2_relay` has made as already claimed.

use std::borrow::Cow;

use serde::Deserialize;

use crate::convert::duration;
use crate::queue::backoff::BackoffList;
use crate::queue::claim::{ClaimedChunk, Grant, Policy};
use crate::store::error::Result;
use crate::store::events::EventRow;
use crate::store::roles::Payloads;

/// This and the next two are JSON arrays, with the fields in this order.
#[derive(Deserialize)]
struct Claimed {
    at: i64,
    options: Vec<Options>,
    chunks: Vec<Chunk>,
    events: Vec<EventRow>,
}

#[derive(Deserialize)]
struct Options {
    subscription: i64,
    attempts: i64,
    backoff_ms: i64,
    backoff_list: Option<String>,
    timeout_ms: i64,
}

#[derive(Deserialize)]
struct Chunk {
    subscription: i64,
    id: i64,
    events: Vec<i64>,
    keyed: bool,
    tenant: String,
    priority: i64,
}

/// One grant for each chunk.
pub(super) fn read(stored: &[u8]) -> Result<(Vec<Grant>, Payloads)> {
    let json = String::from_utf8_lossy(stored);
    let Claimed { at, options, chunks, mut events } = serde_json::from_str(&json)?;
    if matches!(json, Cow::Owned(_)) {
        // One of them is not UTF-8. They are left to `load`, which can tell which.
        events.clear();
    }
    let grant = |Chunk { subscription, id, events, keyed, tenant, priority }| {
        let options = options.iter().find(|options| options.subscription == subscription);
        let options = options.ok_or(sqlx::Error::RowNotFound)?;
        let chunk = ClaimedChunk {
            id,
            events,
            keyed,
            tenant,
            priority,
            replay: None,
            relayed_at: Some(at),
            due_at: at,
            attempts: 0,
            crashes: 0,
        };
        let policy = Policy {
            attempts: options.attempts,
            backoff: duration(options.backoff_ms),
            backoff_list: BackoffList::read(options.backoff_list.as_deref())?,
            timeout: duration(options.timeout_ms),
            limited: false,
            has_concurrency: false,
        };
        Ok(Grant {
            at,
            subscription,
            chunks: vec![chunk],
            policy,
            refused_for: None,
            next_due: None,
            offer_again: false,
            takes_turns: false,
        })
    };
    Ok((
        chunks.into_iter().map(grant).collect::<Result<_>>()?,
        events.into_iter().map(EventRow::into_payload).collect::<Result<_>>()?,
    ))
}
