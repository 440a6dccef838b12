//! Payloads within a bound on memory: small ones are read with the claim, large ones at their start.

use std::collections::HashMap;
use std::sync::Arc;

use outbox_core::__private::{EventId, StoredEvent};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::store::{LoadedEvent, Store};

/// For the payloads of jobs that have not started.
const MOST_WAITING_BYTES: usize = 32 << 20;
/// For the large payloads of running jobs. Decoding makes a copy or two.
const MOST_RUNNING_BYTES: u32 = 64 << 20;
const ALWAYS_SMALL: usize = 1 << 10;
const NEVER_SMALL: usize = 256 << 10;

#[derive(Clone)]
pub(super) enum Payload {
    Loaded { event: Arc<StoredEvent>, bytes: usize },
    Large { id: EventId, bytes: usize },
}

impl Payload {
    pub fn id(&self) -> EventId {
        match self {
            Self::Loaded { event, .. } => event.id,
            Self::Large { id, .. } => *id,
        }
    }

    pub fn bytes(&self) -> usize {
        let (Self::Loaded { bytes, .. } | Self::Large { bytes, .. }) = self;
        *bytes
    }

    pub fn into_event(self) -> Option<Arc<StoredEvent>> {
        match self {
            Self::Loaded { event, .. } => Some(event),
            Self::Large { .. } => None,
        }
    }

    pub fn bytes_in_memory(&self) -> usize {
        if matches!(self, Self::Loaded { .. }) { self.bytes() } else { 0 }
    }
}

pub(super) fn by_row(events: Vec<LoadedEvent>) -> HashMap<i64, Payload> {
    let payload = |LoadedEvent { id, bytes, event }| match event {
        Some(event) => Payload::Loaded { event: Arc::new(event), bytes },
        None => Payload::Large { id, bytes },
    };
    events.into_iter().map(|event| (event.id.row, payload(event))).collect()
}

/// The largest payload to read now, for each of so many events.
pub(super) fn small_enough(events: usize, bytes_held: usize) -> usize {
    (MOST_WAITING_BYTES.saturating_sub(bytes_held) / events.max(1)).clamp(ALWAYS_SMALL, NEVER_SMALL)
}

pub(super) struct LateLoader {
    store: Store,
    /// The store's connections must not come to depend on the handlers' runtime.
    control: Handle,
    memory: Semaphore,
    /// One lane may take half of the memory, so that a slow one leaves room for the others.
    lane_memory: Vec<Semaphore>,
    connections: Semaphore,
}

pub(super) struct Events<'l> {
    pub events: Vec<Arc<StoredEvent>>,
    _memory: Option<[SemaphorePermit<'l>; 2]>,
}

impl LateLoader {
    pub fn new(store: Store, lanes: usize) -> Self {
        let memory = |bytes: u32| Semaphore::new(bytes as usize);
        Self {
            store,
            control: Handle::current(),
            memory: memory(MOST_RUNNING_BYTES),
            lane_memory: (0..lanes).map(|_| memory(MOST_RUNNING_BYTES / 2)).collect(),
            connections: Semaphore::new(2),
        }
    }

    /// The events in order, less any that have been deleted meanwhile.
    pub async fn load(&self, lane: usize, payloads: Vec<Payload>) -> Result<Events<'_>, String> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for payload in &payloads {
            if let Payload::Large { id, bytes: size } = payload {
                rows.push(id.row);
                bytes += size;
            }
        }
        let (mut memory, mut late) = (None, HashMap::new());
        if !rows.is_empty() {
            let text = |error: &dyn std::fmt::Display| error.to_string();
            if bytes > NEVER_SMALL {
                let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).min(MOST_RUNNING_BYTES / 2);
                let own = self.lane_memory[lane]
                    .acquire_many(bytes)
                    .await
                    .map_err(|error| text(&error))?;
                let all = self.memory.acquire_many(bytes).await.map_err(|error| text(&error))?;
                memory = Some([own, all]);
            }
            let _connection = self.connections.acquire().await.map_err(|error| text(&error))?;
            let store = self.store.clone();
            let load = self.control.spawn(async move { store.load(&rows, usize::MAX).await });
            late = by_row(load.await.map_err(|error| text(&error))?.map_err(|error| text(&error))?);
        }
        let loaded = |payload| match payload {
            Payload::Large { id, .. } => late.remove(&id.row),
            loaded => Some(loaded),
        };
        let events = payloads.into_iter().filter_map(loaded).filter_map(Payload::into_event);
        Ok(Events { events: events.collect(), _memory: memory })
    }
}
