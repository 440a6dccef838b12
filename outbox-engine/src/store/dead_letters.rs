//! What both maintenance and operators do with dead jobs and dead events.

use std::time::Duration;

use outbox_core::engine_api::{EventId, JobId};
use serde::Deserialize;

use super::error::Result;
use super::moment::Moment;
use super::priority::StoredPriority;
use super::sql::{Tx, values};
use crate::phrases::is_deceptive;
use crate::queue::state::CRASHES_TO_SUSPECT;

/// How much of a long error's start, and of its end, tells its cause. A chain of errors ends with the deepest.
pub(super) const CAUSE_START: usize = 200;
const CAUSE_END: usize = 100;
/// A status code is the first word of an error, or follows one of these.
const BEFORE_A_CODE: [&str; 5] = ["code", "error", "http", "smtp", "status"];

/// An unhandled event is revived if a handler appears within this time.
pub(super) const HANDLER_IS_LATE_BY: Duration = Duration::from_secs(3600);

/// Makes the dead ones among the events in `$1` pending again.
pub(super) const REVIVE: &str = "
    UPDATE outbox_events
    SET status = 'pending', available_at = {timestamp}, processed_at = NULL, last_error = NULL
    WHERE id IN (SELECT value FROM {each:$1}) AND status || '' = 'dead'";

pub(crate) struct DeadJobRow {
    pub job_id: String,
    pub event_id: String,
    pub event_type: String,
    pub handler_id: String,
    pub key: Option<String>,
    pub tenant: Option<String>,
    pub priority: StoredPriority,
    pub attempts: i64,
    pub error: String,
    pub died_at: Moment,
}

/// An error on one line, with `#` for each word that has a digit, as ids and amounts do. A status code stays.
pub(crate) fn cause_of(error: &str) -> String {
    let ends_word = |character: char| !character.is_alphanumeric() && character != '-';
    let is_unseen = |character: char| character.is_control() || is_deceptive(character);
    let (mut masked, mut expects_code) = (String::with_capacity(error.len()), true);
    for piece in error.split_inclusive(ends_word) {
        let word = piece.trim_end_matches(ends_word);
        let is_code =
            expects_code && matches!(word.as_bytes(), [b'1'..=b'5', b'0'..=b'9', b'0'..=b'9']);
        let varies = !is_code && word.contains(|character: char| character.is_ascii_digit());
        masked += if varies { "#" } else { word };
        masked.extend(
            piece[word.len()..].chars().map(|sign| if is_unseen(sign) { ' ' } else { sign }),
        );
        if !word.is_empty() {
            expects_code = BEFORE_A_CODE.iter().any(|before| before.eq_ignore_ascii_case(word));
        }
    }
    let masked = masked.trim();
    let (start, end) =
        (masked.char_indices().nth(CAUSE_START), masked.char_indices().nth_back(CAUSE_END - 1));
    match start.zip(end).filter(|((start, _), (end, _))| start < end) {
        Some(((start, _), (end, _))) => format!("{} … {}", &masked[..start], &masked[end..]),
        None => masked.to_owned(),
    }
}

/// The jobs of the dead chunks among these.
pub(super) async fn jobs_of(tx: &mut Tx<'_>, chunks: &[i64]) -> Result<Vec<DeadJobRow>> {
    #[derive(Deserialize)]
    struct Row {
        row: i64,
        nonce: i64,
        event_type: String,
        handler_id: String,
        job_name: String,
        key: Option<String>,
        tenant: Option<String>,
        priority: StoredPriority,
        attempts: i64,
        error: String,
        died_at: Moment,
    }
    let members = "
        SELECT e.id AS \"row\", nonce, CAST(event_type AS text) AS event_type, handler_id, job_name,
               CAST(e.ordering_key AS text) AS key,
               nullif(CAST(e.tenant AS text), '') AS tenant, CAST(e.priority AS bigint) AS priority,
               j.attempts, coalesce(error, '') AS error, due_at AS died_at
        FROM outbox_jobs j CROSS JOIN {each:j.events} AS member
        JOIN outbox_events e ON e.id = member.value
        JOIN outbox_subscriptions s ON s.id = j.subscription_id
        WHERE j.id IN (SELECT value FROM {each:$1}) AND state || '' IN ('dead', 'missing')
        ORDER BY j.id, member.key";
    let job = |found: Row| {
        let event = EventId { row: found.row, nonce: found.nonce };
        DeadJobRow {
            job_id: JobId { event, handler: found.job_name }.to_string(),
            event_id: event.to_string(),
            event_type: found.event_type,
            handler_id: found.handler_id,
            key: found.key,
            tenant: found.tenant,
            priority: found.priority,
            attempts: found.attempts,
            error: found.error,
            died_at: found.died_at,
        }
    };
    Ok(tx.fetch(members, values![chunks]).await?.into_iter().map(job).collect())
}

/// Puts dead chunks back in line, each in its old place within its key. Needs [`Tx::lock_keys`].
pub(super) async fn reopen(tx: &mut Tx<'_>, chunks: &[i64]) -> Result<u64> {
    let reopen = "
        UPDATE outbox_jobs SET due_at = {now}, offered_at = NULL, error = NULL, state = CASE
            WHEN id > (SELECT id FROM outbox_jobs head
                       WHERE head.ordering_key = outbox_jobs.ordering_key
                         AND head.subscription_id BETWEEN outbox_jobs.subscription_id AND outbox_jobs.subscription_id
                       ORDER BY subscription_id, id LIMIT 1) THEN 'blocked'
            WHEN crashes >= $2 THEN 'suspect' ELSE 'ready' END
        WHERE id IN (SELECT value FROM {each:$1}) AND state || '' IN ('dead', 'missing')";
    tx.execute(reopen, values![chunks, CRASHES_TO_SUSPECT]).await
}

#[cfg(test)]
mod tests {
    use super::cause_of;

    #[test]
    fn errors_that_differ_in_ids_and_amounts_have_one_cause() {
        let error = "order 0198c6de-fade-8abc-9def-aaaaaaaaaaaa: 12.50 € refused\nby the bank\n";
        assert_eq!(cause_of(error), "order #: #.# € refused by the bank");
    }

    #[test]
    fn a_status_code_and_the_end_of_a_long_error_tell_causes_apart() {
        assert_eq!(cause_of("550 5.1.1 no user 123"), "550 #.#.# no user #");
        assert_eq!(cause_of("paying: HTTP status: 429, id 500"), "paying: HTTP status: 429, id #");
        assert_eq!(cause_of("1234 is no code"), "# is no code");
        let long = cause_of(&("é".repeat(400) + " timed out"));
        assert_eq!(long, format!("{} … {} timed out", "é".repeat(200), "é".repeat(90)));
    }
}
