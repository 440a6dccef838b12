//! A time as the outbox's tables have it.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize, Serializer};

use crate::convert::{duration, millis};
use crate::phrases::timestamp;

/// The last millisecond that RFC 3339 can write.
const END_OF_9999_MS: i64 = 253_402_300_799_999;

/// Milliseconds since 1970 by the database's clock. It serializes as RFC 3339.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, PartialOrd)]
pub(crate) struct Moment(i64);

impl Moment {
    pub fn millis_of(time: SystemTime) -> i64 {
        millis(time.duration_since(UNIX_EPOCH).unwrap_or_default())
    }

    pub fn time(self) -> SystemTime {
        UNIX_EPOCH + duration(self.0.min(END_OF_9999_MS))
    }
}

impl From<i64> for Moment {
    fn from(ms: i64) -> Self {
        Self(ms)
    }
}

impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&timestamp(self.time()))
    }
}
