//! What both maintenance and operators need to know of dead jobs.

use outbox_core::__private::{EventId, JobId};
use serde::Deserialize;

use crate::phrases::is_deceptive;
use crate::store::Result;
use crate::store::model::{Moment, to_usize};
use crate::store::sql::{Tx, values};

/// How much of an error tells its cause.
pub(in crate::store) const CAUSE_CHARACTERS: i64 = 200;

pub(crate) struct DeadJobRow {
    pub job_id: String,
    pub event_id: String,
    pub event_type: String,
    pub handler_id: String,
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
pub(in crate::store) async fn jobs_of(tx: &mut Tx<'_>, chunks: &[i64]) -> Result<Vec<DeadJobRow>> {
    #[derive(Deserialize)]
    struct Row {
        row: i64,
        nonce: i64,
        event_type: String,
        handler_id: String,
        job_name: String,
        attempts: i64,
        error: String,
        died_at: Moment,
    }
    let members = "
        SELECT e.id AS \"row\", nonce, CAST(event_type AS text) AS event_type, handler_id, job_name,
               j.attempts, coalesce(error, '') AS error, due_at AS died_at
        FROM outbox_jobs j CROSS JOIN {each:j.events} AS member
        JOIN outbox_events e ON e.id = member.value
        JOIN outbox_subscriptions s ON s.id = j.subscription_id
        WHERE j.id IN (SELECT value FROM {each:$1}) AND state || '' IN ('dead', 'missing')
        ORDER BY j.id, member.key";
    let job = |Row { row, nonce, event_type, handler_id, job_name, attempts, error, died_at }| {
        let event = EventId { row, nonce };
        let job_id = JobId { event, handler: job_name }.to_string();
        DeadJobRow {
            job_id,
            event_id: event.to_string(),
            event_type,
            handler_id,
            attempts,
            error,
            died_at,
        }
    };
    Ok(tx.fetch(members, values![chunks]).await?.into_iter().map(job).collect())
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
