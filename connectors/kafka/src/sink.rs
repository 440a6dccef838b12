//! Sending to one topic.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use outbox_broker::CONTENT_TYPE;
use outbox_engine::connect::{Message, SendError, Sink};
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};
use tokio::sync::RwLock;

use crate::BINDING;
use crate::context::{Context, blocking};
use crate::inspector::{ASK_DEADLINE, described};

/// The producer of all of a cluster's sinks, made when it is first needed.
pub(crate) struct SharedProducer {
    config: ClientConfig,
    context: Context,
    producer: Mutex<Option<FutureProducer<Context>>>,
}

impl SharedProducer {
    pub fn new(config: ClientConfig) -> Self {
        Self { config, context: Context::default(), producer: Mutex::default() }
    }

    /// One that has had a fatal error takes no more messages, so it is replaced.
    fn get(&self) -> Result<FutureProducer<Context>, String> {
        let mut kept = self.producer.lock();
        if let Some((_, cause)) = kept.as_ref().and_then(|producer| producer.client().fatal_error())
        {
            *kept = None;
            return Err(cause);
        }
        let producer = match kept.take() {
            Some(producer) => producer,
            None => (self.config.create_with_context(self.context.clone()))
                .map_err(|error| error.to_string())?,
        };
        Ok(kept.insert(producer).clone())
    }
}

/// Why a message was not confirmed.
enum Failure {
    /// Kafka refuses a whole batch for one message, so this may be another's fault.
    Rejected(RDKafkaErrorCode),
    Other(SendError),
}

#[doc(hidden)]
pub struct TopicSink {
    shared: Arc<SharedProducer>,
    topic: String,
    place: String,
    service: String,
    /// Whether the topic was there when last asked for, with no outage since.
    is_known: AtomicBool,
    /// Written while a message goes alone, so that none of another call shares its batch.
    batching: RwLock<()>,
}

impl TopicSink {
    pub(crate) fn new(shared: Arc<SharedProducer>, topic: &str, service: &str) -> Self {
        Self {
            shared,
            topic: topic.to_owned(),
            place: crate::place(topic),
            service: service.to_owned(),
            is_known: AtomicBool::new(false),
            batching: RwLock::default(),
        }
    }

    /// A message for a topic that is not there would only time out, with no word of why.
    async fn producer(&self) -> Result<FutureProducer<Context>, String> {
        let producer = self.shared.get()?;
        if !self.is_known.load(Ordering::Relaxed) {
            let (asking, topic) = (producer.clone(), self.topic.clone());
            let context = self.shared.context.clone();
            blocking(move || {
                let metadata = asking.client().fetch_metadata(Some(&topic), ASK_DEADLINE);
                described(&metadata.map_err(|error| context.explain(&error))?, &topic).map(drop)
            })
            .await?;
            self.is_known.store(true, Ordering::Relaxed);
        }
        Ok(producer)
    }

    /// `None` for a message that came from this topic.
    fn enqueue(
        &self,
        producer: &FutureProducer<Context>,
        message: &Message,
    ) -> Result<Option<DeliveryFuture>, Failure> {
        if message.origin().is_some_and(|origin| origin.place() == self.place) {
            return Ok(None);
        }
        let texts = BINDING.headers(message, &self.service).map_err(Failure::Other)?;
        let pairs = texts.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let headers = pairs
            .chain([("content-type", CONTENT_TYPE)])
            .fold(OwnedHeaders::new_with_capacity(texts.len() + 1), |headers, (key, value)| {
                headers.insert(Header { key, value: Some(value) })
            });
        let event = message.event();
        let record = FutureRecord::to(&self.topic).payload(event.payload()).headers(headers);
        let record = FutureRecord { key: event.key(), ..record };
        producer.send_result(record).map(Some).map_err(|(error, _)| self.failure(&error))
    }

    async fn confirm(
        &self,
        enqueued: Result<Option<DeliveryFuture>, Failure>,
    ) -> Result<(), Failure> {
        let Some(delivery) = enqueued? else { return Ok(()) };
        match delivery.await {
            Ok(delivered) => delivered.map(drop).map_err(|(error, _)| self.failure(&error)),
            Err(_) => Err(Failure::Other(SendError::unavailable("the producer was replaced"))),
        }
    }

    fn failure(&self, error: &KafkaError) -> Failure {
        use RDKafkaErrorCode::{
            InvalidMessage, InvalidRecord, MessageBatchTooLarge, MessageSizeTooLarge,
        };
        match error.rdkafka_error_code() {
            Some(
                code
                @ (MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord | InvalidMessage),
            ) => Failure::Rejected(code),
            _ => {
                self.is_known.store(false, Ordering::Relaxed);
                Failure::Other(SendError::unavailable(self.shared.context.explain(error)))
            }
        }
    }

    /// Sends a rejected message again in a batch of its own, where the verdict is its own.
    async fn send_alone(
        &self,
        producer: &FutureProducer<Context>,
        message: &Message,
    ) -> Result<(), SendError> {
        let _alone = self.batching.write().await;
        if !self.is_known.load(Ordering::Relaxed) {
            return Err(SendError::unavailable("an earlier message found Kafka away"));
        }
        self.confirm(self.enqueue(producer, message)).await.map_err(|failure| match failure {
            Failure::Other(error) => error,
            Failure::Rejected(code) => SendError::refused(format!(
                "the topic {} does not take this message of {} bytes, as when it is over max.message.bytes: {code}",
                self.topic,
                message.event().payload().len()
            )),
        })
    }
}

impl Sink for TopicSink {
    async fn send(&self, messages: &[Message]) -> Vec<Result<(), SendError>> {
        let producer = match self.producer().await {
            Ok(producer) => producer,
            Err(cause) => return vec![Err(SendError::unavailable(cause)); messages.len()],
        };
        let mut outcomes = Vec::with_capacity(messages.len());
        {
            let _together = self.batching.read().await;
            for enqueued in Vec::from_iter(messages.iter().map(|one| self.enqueue(&producer, one)))
            {
                outcomes.push(self.confirm(enqueued).await);
            }
        }
        let mut results = Vec::with_capacity(messages.len());
        for (message, outcome) in messages.iter().zip(outcomes) {
            results.push(match outcome {
                Ok(()) => Ok(()),
                Err(Failure::Other(error)) => Err(error),
                Err(Failure::Rejected(_)) => self.send_alone(&producer, message).await,
            });
        }
        results
    }
}
