//! What librdkafka says by the way, and how to wait for it and close it without blocking a runtime.

use std::ops::Deref;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

/// librdkafka repeats an error that lasts every 30 s.
const CAUSE_IS_KEPT: Duration = Duration::from_secs(40);
/// A consumer needs far less to leave its group, if its broker answers.
const CLOSE_DEADLINE: Duration = Duration::from_secs(2);

/// Keeps a client's last complaint. A call only times out, and this has why: a refused password, say.
#[derive(Clone, Default)]
pub(crate) struct Context(Arc<Mutex<Option<(Instant, String)>>>);

impl Context {
    pub fn explain(&self, error: &KafkaError) -> String {
        let error =
            error.rdkafka_error_code().map_or_else(|| error.to_string(), |code| code.to_string());
        match self.0.lock().as_ref().filter(|(at, _)| at.elapsed() < CAUSE_IS_KEPT) {
            Some((_, cause)) => format!("{cause}; {error}"),
            None => error,
        }
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        match (level, facility) {
            // One set of options serves producers and consumers, and failures are told as errors.
            (_, "CONFWARN" | "FAIL") | (RDKafkaLogLevel::Debug, _) => {
                tracing::debug!(target: "librdkafka", facility, "{text}");
            }
            _ => tracing::warn!(target: "librdkafka", facility, "{text}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", %error, "{reason}");
        // That one only sums up the others.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.0.lock() = Some((Instant::now(), reason.to_owned()));
        }
    }
}

impl ConsumerContext for Context {}

/// Runs a call of librdkafka that blocks until its own deadline.
pub(crate) async fn blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(call).await.map_err(|error| error.to_string())?
}

/// A consumer that is dropped on a thread of its own, since that waits for a broker that may be away.
pub(crate) struct Closing<C: Send + Sync + 'static> {
    consumer: Arc<C>,
    _closer: Closer<C>,
}

/// It is the later field, so it has the last reference.
struct Closer<C: Send + Sync + 'static> {
    consumer: Option<Arc<C>>,
    patience: Duration,
}

impl<C: Send + Sync + 'static> Closing<C> {
    /// Dropping it waits a moment for it to leave its group, so that the others take over at once.
    pub fn member(consumer: C) -> Self {
        Self::new(consumer, CLOSE_DEADLINE)
    }

    /// For one that joins no group.
    pub fn onlooker(consumer: C) -> Self {
        Self::new(consumer, Duration::ZERO)
    }

    fn new(consumer: C, patience: Duration) -> Self {
        let consumer = Arc::new(consumer);
        Self { _closer: Closer { consumer: Some(Arc::clone(&consumer)), patience }, consumer }
    }
}

impl<C: Send + Sync + 'static> Deref for Closing<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.consumer
    }
}

impl<C: Send + Sync + 'static> Drop for Closer<C> {
    fn drop(&mut self) {
        let (consumer, (closed, closing)) = (self.consumer.take(), mpsc::sync_channel::<()>(0));
        let thread = std::thread::Builder::new().name("outbox-kafka-close".into());
        match thread.spawn(move || drop((consumer, closed))) {
            // It ends by the deadline or with the sender, and either is as good.
            Ok(_) => _ = closing.recv_timeout(self.patience),
            Err(error) => tracing::warn!(%error, "cannot start a thread to close a Kafka consumer"),
        }
    }
}
