//! A priority as the outbox's tables have it.

use outbox_core::Priority;
use serde::{Deserialize, Serialize, Serializer};

use crate::phrases::priority_name;

/// The column `priority`, where NULL stands for 0. It serializes as its name.
#[derive(Clone, Copy, Debug, Deserialize)]
pub(crate) struct StoredPriority(Option<i64>);

impl StoredPriority {
    pub fn get(self) -> Priority {
        Priority::from_column(self.0.unwrap_or(0))
    }
}

impl Serialize for StoredPriority {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(priority_name(self.get()))
    }
}
