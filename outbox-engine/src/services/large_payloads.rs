//! Reads the payloads that were too large to come with the claim, within a bound on memory.

use std::sync::Arc;

use outbox_core::engine_api::StoredEvent;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::scheduler::call::Call;
use crate::scheduler::payload::{MAX_SMALL_BYTES, Payload};
use crate::store::BatchSize;
use crate::store::roles::{Detail, JobQueue, Payloads};

/// For the large payloads of running jobs. Decoding makes a copy or two.
const MAX_BYTES: u32 = 64 << 20;
/// One handler may take half of the memory, so that a slow one leaves room for the others.
const MAX_BYTES_PER_HANDLER: u32 = MAX_BYTES / 2;
const MAX_CONNECTIONS: usize = 2;
const MAX_EVENTS_PER_READ: usize = 1000;

pub(super) struct LargePayloads {
    queue: Arc<dyn JobQueue>,
    detail: Detail,
    /// The store's connections must not come to depend on the application's runtime.
    services: Handle,
    memory: Semaphore,
    handler_memory: Vec<Semaphore>,
    /// Lets each handler run one call however much of the shared memory the others hold.
    first_calls: Vec<Semaphore>,
    connections: Semaphore,
    batch_size: Arc<BatchSize>,
}

/// A call's events in order, less any that have been deleted meanwhile.
pub(super) struct Loaded<'l> {
    pub events: Vec<Arc<StoredEvent>>,
    _memory: Option<[SemaphorePermit<'l>; 2]>,
}

impl LargePayloads {
    pub fn new(queue: Arc<dyn JobQueue>, detail: Detail, handlers: usize) -> Self {
        let memory = |bytes: u32| Semaphore::new(bytes as usize);
        Self {
            queue,
            detail,
            services: Handle::current(),
            memory: memory(MAX_BYTES),
            handler_memory: (0..handlers).map(|_| memory(MAX_BYTES_PER_HANDLER)).collect(),
            first_calls: (0..handlers).map(|_| Semaphore::new(1)).collect(),
            connections: Semaphore::new(MAX_CONNECTIONS),
            batch_size: Arc::new(BatchSize::new(MAX_EVENTS_PER_READ)),
        }
    }

    pub async fn load(&self, call: &Call) -> Result<Loaded<'_>, String> {
        let payloads = || call.jobs.iter().map(|job| &job.payload);
        let large = || payloads().filter(|payload| payload.event().is_none());
        let rows: Vec<i64> = large().map(|payload| payload.id().row).collect();
        let (memory, late) = match rows.is_empty() || call.verdict.is_some() {
            true => (None, None),
            false => {
                // Boxed, so that the many calls with small payloads have a small future.
                let reading =
                    Box::pin(self.read(call.handler, rows, large().map(Payload::bytes).sum()));
                let (memory, late) = reading.await.map_err(|error| error.to_string())?;
                (memory, Some(late))
            }
        };
        let event = |payload: &Payload| {
            // The row may be another event's by now, if the table has been renumbered.
            let read_late = || late.as_ref()?.get(&payload.id().row)?.event();
            payload
                .event()
                .or_else(|| read_late().filter(|event| event.id == payload.id()))
                .cloned()
        };
        Ok(Loaded { events: payloads().filter_map(event).collect(), _memory: memory })
    }

    async fn read(
        &self,
        handler: usize,
        rows: Vec<i64>,
        bytes: usize,
    ) -> Result<
        (Option<[SemaphorePermit<'_>; 2]>, Payloads),
        Box<dyn std::error::Error + Send + Sync>,
    > {
        let mut memory = None;
        if bytes > MAX_SMALL_BYTES {
            let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).min(MAX_BYTES_PER_HANDLER);
            let own = self.handler_memory[handler].acquire_many(bytes).await?;
            let shared = tokio::select! {
                biased;
                first = self.first_calls[handler].acquire() => first?,
                shared = self.memory.acquire_many(bytes) => shared?,
            };
            memory = Some([own, shared]);
        }
        let _connection = self.connections.acquire().await?;
        let mut payloads = Payloads::new();
        for rows in rows.chunks(self.batch_size.get()).map(<[i64]>::to_vec) {
            let (queue, batch_size) = (Arc::clone(&self.queue), Arc::clone(&self.batch_size));
            let detail = self.detail;
            let load =
                async move { batch_size.adjust(queue.load(&rows, usize::MAX, detail)).await };
            payloads.extend(self.services.spawn(load).await??);
        }
        Ok((memory, payloads))
    }
}
