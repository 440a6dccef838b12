//! Where a received event came from.

use serde::{Deserialize, Serialize};

/// Where a [`Source`](super::Source) read an event, if it named a [place](super::Received::place).
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Origin {
    pub(super) place: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) producer: Option<String>,
    pub(super) id: String,
}

impl Origin {
    /// The place that it was read from. A sink that sends there should answer `Ok`, and send nothing.
    pub fn place(&self) -> &str {
        &self.place
    }

    /// Who [gave it its id](super::Received::producer), if its source named one.
    pub fn producer(&self) -> Option<&str> {
        self.producer.as_deref()
    }

    /// The id that it came with.
    pub fn id(&self) -> &str {
        &self.id
    }
}
