//! The public ids of events and jobs.

use std::fmt;
use std::str::FromStr;

use uuid::{Builder, Uuid};

/// An event's UUID (version 8), made of its row's key and a random number stored beside it.
///
/// The key can be read back from the UUID, so finding an event needs no index of random values,
/// which every publish would pay for. The random half keeps ids apart between databases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct EventId {
    pub row: i64,
    /// 60 bits at most.
    pub nonce: i64,
}

const ROW_BITS: u64 = (1 << 62) - 1;

/// Spreads the nonce over the key, so that ids do not read as a running count.
fn mask(nonce: u64) -> u64 {
    nonce.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl fmt::Display for EventId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nonce = self.nonce.cast_unsigned();
        // Leaves four bits free for the version.
        let high = (nonce >> 12 << 16) | (nonce & 0xfff);
        let low = self.row.cast_unsigned() ^ mask(nonce);
        let bytes = Uuid::from_u64_pair(high, low).into_bytes();
        Builder::from_custom_bytes(bytes).into_uuid().fmt(formatter)
    }
}

impl FromStr for EventId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let uuid = Uuid::try_parse(text.trim())
            .map_err(|_| format!("{text:?} is not an event id, which is a UUID"))?;
        let (high, low) = uuid.as_u64_pair();
        let nonce = (high >> 16 << 12) | (high & 0xfff);
        let row = (low ^ mask(nonce)) & ROW_BITS;
        Ok(Self { row: row.cast_signed(), nonce: nonce.cast_signed() })
    }
}

/// `evt:{event id}:{handler id}`, with the id that the handler was first recorded under.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct JobId {
    pub event: EventId,
    pub handler: String,
}

impl fmt::Display for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "evt:{}:{}", self.event, self.handler)
    }
}

impl FromStr for JobId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (event, handler) = (text.trim().strip_prefix("evt:"))
            .and_then(|rest| rest.split_once(':'))
            .ok_or_else(|| format!("{text:?} is not a job id, which reads evt:EVENT:HANDLER"))?;
        Ok(Self { event: event.parse()?, handler: handler.to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_read_back_from_their_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let event = EventId { row: random.i64(0..1 << 62), nonce: random.i64(0..1 << 60) };
            let job = JobId { event, handler: "budgets.on_created".into() };
            assert_eq!(job.to_string().parse(), Ok(job));
        }
    }

    /// Outside systems hold these as idempotency keys.
    #[test]
    fn the_text_of_an_id_never_changes() {
        let id = EventId { row: 1, nonce: 0x0123_4567_89ab_cdef };
        assert_eq!(id.to_string(), "12345678-9abc-8def-8c93-a7b79aeda89a");
    }
}
