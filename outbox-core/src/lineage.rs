//! Where an event came from, and how that passes on to what its handlers publish.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::HandlerError;
use crate::event::StoredEvent;

/// The ids, headers and tenant that an event passes on to those it causes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[doc(hidden)]
pub struct Lineage {
    /// `None` for the first event of a chain, whose own id it is.
    pub correlation_id: Option<String>,
    pub causation_id: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// A [`StoredEvent`] has this in a field of its own instead, which bad headers cannot hide.
    pub tenant: Option<String>,
}

impl Lineage {
    /// What all of these events have in common.
    pub(crate) fn shared(events: &[Arc<StoredEvent>]) -> Result<Self, HandlerError> {
        let mut lineages = events.iter().map(|event| event.readable_lineage());
        let mut shared = lineages.next().transpose()?.cloned().unwrap_or_default();
        for other in lineages {
            let other = other?;
            shared.correlation_id.take_if(|id| other.correlation_id.as_ref() != Some(id));
            shared.causation_id.take_if(|id| other.causation_id.as_ref() != Some(id));
            shared.headers.retain(|name, value| other.headers.get(name) == Some(value));
        }
        let tenant = events.first().and_then(|event| event.tenant.as_ref());
        let is_shared = events.iter().all(|event| event.tenant.as_ref() == tenant);
        Ok(Self { tenant: tenant.filter(|_| is_shared).cloned(), ..shared })
    }

    /// The lineage of an event that follows from this one. A batch is no single `cause`.
    pub(crate) fn passed_on(self, cause: Option<String>) -> Self {
        let correlation_id = self.correlation_id.or_else(|| cause.clone());
        Self { correlation_id, causation_id: cause, ..self }
    }
}

impl StoredEvent {
    pub(crate) fn readable_lineage(&self) -> Result<&Lineage, HandlerError> {
        self.lineage.as_ref().map_err(HandlerError::unrecoverable)
    }
}
