use outbox_core::Context;
use outbox_core::engine_api::{EventId, Lineage, new_context};

/// Makes a [`Context`], for calling one handler as the plain function that it is.
///
/// ```
/// use outbox_worker::testing::ContextBuilder;
///
/// let job = ContextBuilder::new().tenant("acme");
/// let (first, retry) = (job.clone().build(), job.attempt(2).build());
/// assert_eq!((first.job_id(), retry.tenant()), (retry.job_id(), Some("acme")));
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct ContextBuilder {
    event: EventId,
    attempt: u32,
    is_last_attempt: bool,
    lineage: Lineage,
    replay: bool,
}

impl ContextBuilder {
    /// The first attempt at a new event. Its clones keep the event's and the job's ids.
    pub fn new() -> Self {
        let event = EventId { row: 1, nonce: fastrand::i64(0..1 << 60) };
        Self {
            event,
            attempt: 1,
            is_last_attempt: false,
            lineage: Lineage::default(),
            replay: false,
        }
    }

    /// Sets [`Context::attempt`].
    pub fn attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    /// Sets [`Context::is_last_attempt`].
    pub fn last_attempt(self, is_last_attempt: bool) -> Self {
        Self { is_last_attempt, ..self }
    }

    /// Sets [`Context::is_replay`].
    pub fn replay(self, replay: bool) -> Self {
        Self { replay, ..self }
    }

    /// Sets [`Context::tenant`]. An empty one is none.
    pub fn tenant(mut self, tenant: impl Into<String>) -> Self {
        self.lineage.tenant = Some(tenant.into()).filter(|tenant| !tenant.is_empty());
        self
    }

    /// Sets a [`Context::header`].
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.lineage.headers.insert(name.into(), value.into());
        self
    }

    /// Sets [`Context::correlation_id`].
    pub fn correlation_id(mut self, id: impl Into<String>) -> Self {
        self.lineage.correlation_id = Some(id.into());
        self
    }

    /// Sets [`Context::causation_id`].
    pub fn causation_id(mut self, id: impl Into<String>) -> Self {
        self.lineage.causation_id = Some(id.into());
        self
    }

    /// Makes the context.
    pub fn build(self) -> Context {
        new_context(
            self.event,
            "test",
            self.attempt,
            self.is_last_attempt,
            self.lineage,
            self.replay,
        )
    }
}

impl Default for ContextBuilder {
    fn default() -> Self {
        Self::new()
    }
}
