//! Receiving from one queue.
//!
//! Two consumers would share a key's messages between them, so one worker consumes and the others stand by.
//! On a classic queue RabbitMQ enforces that, as the consumer is exclusive. A quorum queue ignores that flag,
//! and enforces it only if it was declared with a single active consumer.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::protocol::AMQPSoftError;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Connection, Consumer};
use outbox_broker::{Delivery, Inbound, within};
use outbox_engine::connect::{BoxError, LagProbe, Received, Source};
use tokio::time::sleep;

use crate::BINDING;
use crate::link::{ASK_DEADLINE, Link, explain, is_answer};

const PREFETCH: u16 = 500;
const BATCH_BYTES: usize = 4 << 20;
const STAND_BY: Duration = Duration::from_millis(500);
/// A quorum queue goes on counting a consumer whose node is down. So a worker that stands by joins anyway,
/// once messages have waited this long and their number has never fallen.
const STALLED_AFTER: Duration = Duration::from_secs(15);

#[doc(hidden)]
pub struct QueueSource {
    link: Arc<Link>,
    inbound: Inbound,
    /// Dropped at any error. RabbitMQ then puts back all that was not acknowledged.
    reader: Option<Reader>,
}

#[derive(Clone, Copy, PartialEq)]
enum Exclusive {
    Yes,
    No,
}

struct Reader {
    consumer: Consumer,
    channel: Channel,
    /// The tag of the last message that was given to the worker.
    last_given: Option<u64>,
    _connection: Connection,
}

impl QueueSource {
    pub(crate) fn new(link: Arc<Link>, inbound: &Inbound) -> Self {
        Self { link, inbound: inbound.clone(), reader: None }
    }

    /// Waits for as long as another worker consumes.
    async fn take_turn(&self) -> Result<Reader, String> {
        let (mut waiting, mut moved_at) = (0, Instant::now());
        loop {
            let queue = self.link.find_queue(self.inbound.name()).await?;
            if queue.message_count() == 0 || queue.message_count() < waiting {
                moved_at = Instant::now();
            }
            waiting = queue.message_count();
            let reader = if queue.consumer_count() == 0 {
                self.consume_alone().await?
            } else if moved_at.elapsed() >= STALLED_AFTER {
                moved_at = Instant::now();
                self.consume(Exclusive::Yes).await?
            } else {
                None
            };
            if let Some(reader) = reader {
                return Ok(reader);
            }
            // At random, so that two workers that have met do not meet again.
            sleep(STAND_BY.mul_f64(0.5 + fastrand::f64())).await;
        }
    }

    /// `None` if another worker has had the same idea.
    async fn consume_alone(&self) -> Result<Option<Reader>, String> {
        let reader = self.consume(Exclusive::Yes).await?;
        match (reader, self.link.find_queue(self.inbound.name()).await?.consumer_count()) {
            // A classic queue with a single active consumer takes no exclusive one, and needs none.
            (None, 0) => self.consume(Exclusive::No).await,
            (reader, 0 | 1) => Ok(reader),
            _ => Ok(None),
        }
    }

    /// `None` if it is refused the queue to itself.
    async fn consume(&self, exclusive: Exclusive) -> Result<Option<Reader>, String> {
        let (connection, queue) = (self.link.connect().await?, self.inbound.name());
        within(ASK_DEADLINE, async {
            match Reader::open(connection, queue, exclusive).await {
                Ok(reader) => Ok(Some(reader)),
                Err(error)
                    if exclusive == Exclusive::Yes
                        && is_answer(&error, AMQPSoftError::ACCESSREFUSED) =>
                {
                    Ok(None)
                }
                Err(error) => Err(explain(&error, "queue", queue)),
            }
        })
        .await
    }

    fn read(&self, message: &lapin::message::Delivery) -> Received {
        let properties = &message.properties;
        let fields = properties.headers().iter().flat_map(FieldTable::inner);
        let values =
            Vec::from_iter(fields.filter_map(|(name, value)| Some((name.as_str(), bytes(value)?))));
        let headers = values.iter().map(|(name, value)| (*name, &**value));
        let content_type = properties.content_type().iter();
        let content_type = content_type.map(|name| ("content-type", name.as_str().as_bytes()));
        // A queue has no positions, so a message with no id at all cannot be told from its own repeat.
        let id =
            properties.message_id().as_ref().map(ToString::to_string).filter(|id| !id.is_empty());
        let delivery = Delivery {
            place: crate::place(message.exchange.as_str()),
            position: id.unwrap_or_else(|| format!("{:032x}", fastrand::u128(..))),
            key: None,
            headers: headers.chain(content_type).collect(),
            body: &message.data,
        };
        BINDING.read(&self.inbound, delivery)
    }
}

impl Reader {
    async fn open(
        connection: Connection,
        queue: &str,
        exclusive: Exclusive,
    ) -> lapin::Result<Self> {
        let channel = connection.create_channel().await?;
        channel.basic_qos(PREFETCH, BasicQosOptions::default()).await?;
        let options =
            BasicConsumeOptions { exclusive: exclusive == Exclusive::Yes, ..Default::default() };
        let consumer =
            channel.basic_consume(queue.into(), "".into(), options, FieldTable::default()).await?;
        Ok(Self { consumer, channel, last_given: None, _connection: connection })
    }
}

/// A header's value as text. Tables and lists, which are RabbitMQ's own notes, have none.
fn bytes(value: &AMQPValue) -> Option<Cow<'_, [u8]>> {
    let spelt = |value: &dyn ToString| Cow::Owned(value.to_string().into_bytes());
    Some(match value {
        AMQPValue::LongString(text) => text.as_bytes().into(),
        AMQPValue::ShortString(text) => text.as_str().as_bytes().into(),
        AMQPValue::ByteArray(array) => array.as_slice().into(),
        AMQPValue::Boolean(flag) => spelt(flag),
        AMQPValue::ShortShortInt(number) => spelt(number),
        AMQPValue::ShortShortUInt(number) => spelt(number),
        AMQPValue::ShortInt(number) => spelt(number),
        AMQPValue::ShortUInt(number) => spelt(number),
        AMQPValue::LongInt(number) => spelt(number),
        AMQPValue::LongUInt(number) => spelt(number),
        AMQPValue::LongLongInt(number) => spelt(number),
        AMQPValue::Timestamp(number) => spelt(number),
        AMQPValue::Float(number) => spelt(number),
        AMQPValue::Double(number) => spelt(number),
        _ => return None,
    })
}

impl Source for QueueSource {
    async fn receive(&mut self) -> Result<Vec<Received>, BoxError> {
        let mut reader = match self.reader.take() {
            Some(reader) => reader,
            None => self.take_turn().await?,
        };
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let mut next = Some(reader.consumer.next().await);
        while let Some(message) = next {
            let message = message
                .ok_or("RabbitMQ has ended the consumer, as when its queue is deleted")??;
            bytes += message.data.len();
            batch.push(self.read(&message));
            reader.last_given = Some(message.delivery_tag);
            next = (bytes < BATCH_BYTES).then(|| reader.consumer.next().now_or_never()).flatten();
        }
        self.reader = Some(reader);
        Ok(batch)
    }

    async fn acknowledge(&mut self) -> Result<(), BoxError> {
        let Some(mut reader) = self.reader.take() else { return Ok(()) };
        if let Some(tag) = reader.last_given.take() {
            within(ASK_DEADLINE, reader.channel.basic_ack(tag, BasicAckOptions { multiple: true }))
                .await?;
        }
        self.reader = Some(reader);
        Ok(())
    }

    fn lag_probe(&self) -> Option<LagProbe> {
        let (link, queue) = (Arc::clone(&self.link), self.inbound.name().to_owned());
        Some(LagProbe::new(move || {
            let (link, queue) = (Arc::clone(&link), queue.clone());
            async move { Ok(link.find_queue(&queue).await?.message_count().into()) }
        }))
    }
}
