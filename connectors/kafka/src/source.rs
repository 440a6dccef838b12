//! Receiving from one topic.
//!
//! Whoever gets a partition reads on from its committed offset, before which all is stored. So even when
//! a rebalance gives two workers the same messages, the first copy of each is stored in order.

use std::future::ready;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, TryFutureExt};
use outbox_broker::{Delivery, Inbound};
use outbox_engine::connect::{BoxError, LagProbe, Received, Source};
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tokio::time::timeout;

use crate::BINDING;
use crate::context::{Closing, Context};
use crate::inspector::Inspector;

const BATCH: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;
/// After this long with no message, the position is stored again. A transaction's marker moves it too.
const IDLE: Duration = Duration::from_secs(5);

#[doc(hidden)]
pub struct TopicSource {
    config: ClientConfig,
    context: Context,
    inspector: Arc<Inspector>,
    inbound: Inbound,
    consumer: Option<Closing<StreamConsumer<Context>>>,
}

impl TopicSource {
    pub(crate) fn new(config: ClientConfig, inspector: Arc<Inspector>, inbound: &Inbound) -> Self {
        let (context, inbound) = (Context::default(), inbound.clone());
        Self { config, context, inspector, inbound, consumer: None }
    }

    /// A consumer would notice a topic that is made later only with its next metadata, so this waits for it.
    async fn subscribe(&self) -> Result<Closing<StreamConsumer<Context>>, BoxError> {
        self.inspector.risks(self.inbound.name()).await?;
        let consumer: StreamConsumer<_> = self.config.create_with_context(self.context.clone())?;
        let consumer = Closing::member(consumer);
        consumer.subscribe(&[self.inbound.name()])?;
        Ok(consumer)
    }

    /// Waits for a message, and adds those that have been read ahead.
    async fn next_batch(&self, consumer: &StreamConsumer<Context>) -> KafkaResult<Vec<Received>> {
        let mut messages =
            consumer.stream().filter(|next| ready(!next.as_ref().is_err_and(is_outage)));
        let first = loop {
            match timeout(IDLE, messages.next()).await {
                Ok(Some(message)) => break message?,
                Ok(None) => return Ok(Vec::new()),
                Err(_) => store_position(consumer)?,
            }
        };
        let (mut bytes, mut batch) = (first.payload_len(), vec![self.read(&first)]);
        while batch.len() < BATCH && bytes < BATCH_BYTES {
            match messages.next().now_or_never().flatten() {
                Some(Ok(message)) => {
                    bytes += message.payload_len();
                    batch.push(self.read(&message));
                }
                // The position is past the batch by now, so that must be stored whatever comes after it.
                Some(Err(error)) => {
                    tracing::warn!(
                        error = self.context.explain(&error),
                        "Kafka's consumer met an error"
                    );
                    break;
                }
                None => break,
            }
        }
        Ok(batch)
    }

    fn read(&self, message: &BorrowedMessage<'_>) -> Received {
        // With the time, as a topic that was deleted and made again has the same offsets.
        let time = message.timestamp().to_millis().unwrap_or(0);
        let position = format!("{}/{}@{time}", message.partition(), message.offset());
        let body = message.payload().unwrap_or_default();
        // rdkafka panics at a name that is not UTF-8, which any producer can send.
        let headers = catch_unwind(AssertUnwindSafe(|| {
            let headers = message.headers().into_iter().flat_map(Headers::iter);
            headers.map(|header| (header.key, header.value.unwrap_or_default())).collect()
        }));
        let Ok(headers) = headers else {
            return Received::unreadable(position, body, "the name of a header is not UTF-8");
        };
        let place = crate::place(self.inbound.name());
        BINDING.read(&self.inbound, Delivery { place, position, key: message.key(), headers, body })
    }
}

/// librdkafka queues hundreds of these in front of the messages that follow an outage, and the worker would
/// pause after each. The lag probe tells of the outage.
fn is_outage(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{
        AllBrokersDown, Authentication, BrokerTransportFailure, OperationTimedOut, Resolve, SSL,
    };
    matches!(
        error.rdkafka_error_code(),
        Some(
            AllBrokersDown
                | Authentication
                | BrokerTransportFailure
                | OperationTimedOut
                | Resolve
                | SSL
        )
    )
}

/// Call it only when all that was read is committed in the outbox. librdkafka sends it on within a second.
fn store_position(consumer: &StreamConsumer<Context>) -> KafkaResult<()> {
    let mut read = TopicPartitionList::new();
    for partition in consumer.position()?.elements() {
        if let offset @ Offset::Offset(_) = partition.offset() {
            read.add_partition_offset(partition.topic(), partition.partition(), offset)?;
        }
    }
    match (read.count() > 0).then(|| consumer.store_offsets(&read)) {
        // The partitions have gone to another worker, who reads those messages again.
        Some(Err(error)) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::State) => Ok(()),
        stored => stored.unwrap_or(Ok(())),
    }
}

impl Source for TopicSource {
    async fn receive(&mut self) -> Result<Vec<Received>, BoxError> {
        let consumer = match self.consumer.take() {
            Some(consumer) => consumer,
            None => self.subscribe().await?,
        };
        let batch = self.next_batch(&consumer).await;
        // It gets over all other errors by itself.
        self.consumer = Some(consumer).filter(|consumer| consumer.client().fatal_error().is_none());
        Ok(batch.map_err(|error| self.context.explain(&error))?)
    }

    async fn acknowledge(&mut self) -> Result<(), BoxError> {
        Ok(self.consumer.as_deref().map_or(Ok(()), store_position)?)
    }

    fn lag_probe(&self) -> Option<LagProbe> {
        let (inspector, topic) = (Arc::clone(&self.inspector), self.inbound.name().to_owned());
        Some(LagProbe::new(move || Arc::clone(&inspector).lag(topic.clone()).err_into()))
    }
}
