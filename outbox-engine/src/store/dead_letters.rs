//! What both maintenance and operators do with dead jobs and dead events.

use std::time::Duration;

use outbox_core::engine_api::{EventId, JobId};
use serde::Deserialize;

use super::error::Result;
use super::moment::Moment;
use super::priority::StoredPriority;
use super::sql::{Tx, values};
use crate::convert::to_usize;
use crate::phrases::is_deceptive;
use crate::queue::state::CRASHES_TO_SUSPECT;

/// How much of an error tells its cause.
pub(super) const CAUSE_CHARACTERS: i64 = 200;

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
    pub tenant: Option<String>,
    pub priority: StoredPriority,
    pub attempts: i64,
    pub error: String,
    pub died_at: Moment,
}

/// An error's beginning on one line, with `#` for each word that has a digit, as ids and amounts do.
pub(crate) fn cause_of(error: &str) -> String {
    let start: String = error.chars().take(to_usize(CAUSE_CHARACTERS)).collect();
    let ends_word = |character: char| !character.is_alphanumeric() && character != '-';
    let is_unseen = |character: char| character.is_control() || is_deceptive(character);
    let mask = |piece: &str| {
        let word = piece.trim_end_matches(ends_word);
        let kept =
            if word.contains(|character: char| character.is_ascii_digit()) { "#" } else { word };
        kept.to_owned() + &piece[word.len()..].replace(is_unseen, " ")
    };
    start.split_inclusive(ends_word).map(mask).collect::<String>().trim().to_owned()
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
        tenant: Option<String>,
        priority: StoredPriority,
        attempts: i64,
        error: String,
        died_at: Moment,
    }
    let members = "
        SELECT e.id AS \"row\", nonce, CAST(event_type AS text) AS event_type, handler_id, job_name,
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
        assert_eq!(cause_of(&"é".repeat(300)), "é".repeat(200));
    }
}
