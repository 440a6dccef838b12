//! Receiving from one queue.
//!
//! Two consumers would share a key's messages between them, so only the worker that holds a lock consumes.
//! The lock is an exclusive queue, which ends with its connection. That works for every kind of queue, where
//! an exclusive consumer does not. The next holder waits until RabbitMQ has put back what the last one had.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions, QueueDeclareOptions};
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
/// While the queue has a consumer, the lock is tried only this seldom, as RabbitMQ logs each refusal.
const TRY_LOCK_EVERY: u32 = 120;

#[doc(hidden)]
pub struct QueueSource {
    link: Arc<Link>,
    inbound: Inbound,
    /// Dropped at any error. RabbitMQ then puts back all that was not acknowledged.
    reader: Option<Reader>,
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
        let (queue, mut looks) = (self.inbound.name(), 0_u32);
        loop {
            let is_free = self.link.find_queue(queue).await?.consumer_count() == 0;
            if is_free || looks.is_multiple_of(TRY_LOCK_EVERY) {
                let connection = self.link.connect().await?;
                if let Some(reader) = within(ASK_DEADLINE, Reader::open(connection, queue)).await? {
                    return Ok(reader);
                }
            }
            looks = looks.wrapping_add(1);
            sleep(STAND_BY).await;
        }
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
    /// `None` if another worker has the lock.
    async fn open(connection: Connection, queue: &str) -> Result<Option<Self>, String> {
        let failed = |error| explain(&error, "queue", queue);
        let channel = connection.create_channel().await.map_err(failed)?;
        let declare = |name: &str, options| {
            channel.queue_declare(name.into(), options, FieldTable::default())
        };
        match declare(&format!("{queue}.outbox-lock"), QueueDeclareOptions::exclusive()).await {
            Err(error) if is_answer(&error, AMQPSoftError::RESOURCELOCKED) => return Ok(None),
            locked => locked.map_err(failed)?,
        };
        let found =
            declare(queue, QueueDeclareOptions::default().passive()).await.map_err(failed)?;
        if found.consumer_count() > 0 {
            return Err(format!(
                "the queue {queue} has another consumer, who would take some of its messages"
            ));
        }
        channel.basic_qos(PREFETCH, BasicQosOptions::default()).await.map_err(failed)?;
        let consuming = channel.basic_consume(
            queue.into(),
            "".into(),
            BasicConsumeOptions::default(),
            FieldTable::default(),
        );
        let consumer = consuming.await.map_err(failed)?;
        Ok(Some(Self { consumer, channel, last_given: None, _connection: connection }))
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
