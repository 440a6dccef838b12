//! Receiving from one stream.
//!
//! A durable consumer hands messages to whichever worker asks, and hands out again much later those that
//! a dead worker had. That alone would let events overtake each other. So before a worker stores a message,
//! it reads from the stream, and stores, every earlier one that is not yet acknowledged. The outbox drops
//! the second copies, and the first of each is stored in the stream's order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{RawMessageErrorKind, Stream};
use futures_util::{StreamExt, TryFutureExt};
use outbox_broker::{Delivery, Inbound, within};
use outbox_engine::connect::{BoxError, LagProbe, Received, Source};

use crate::BINDING;
use crate::link::{ASK_DEADLINE, Link, SEND_DEADLINE};

/// Also the most that all workers together may leave unacknowledged, so under a backlog they take turns.
const BATCH: usize = 500;
/// A call ends once it has this much. What it has pulled beyond that waits for the next.
const BATCH_BYTES: usize = 4 << 20;
/// When the messages of a worker that has died are handed out again, unless a later one brings them sooner.
const ACK_WAIT: Duration = Duration::from_secs(15);
const LONG_POLL: Duration = Duration::from_secs(5);

#[doc(hidden)]
pub struct StreamSource {
    link: Arc<Link>,
    inbound: Inbound,
    /// Dropped at any error, with all that it holds. NATS then hands that out again.
    reader: Option<Reader>,
}

struct Reader {
    stream: Stream,
    consumer: PullConsumer,
    /// Pulled, and not yet given to the worker.
    pulled: VecDeque<Message>,
    /// Given to the worker, and not yet acknowledged.
    given: Vec<Message>,
    /// The consumer's number for the last message that was given, if that was its first delivery.
    last_delivery: Option<u64>,
    /// Every message of the stream up to this one is stored or given. It is asked for anew after each pull.
    covered: Option<u64>,
}

impl StreamSource {
    pub(crate) fn new(link: Arc<Link>, inbound: &Inbound) -> Self {
        Self { link, inbound: inbound.clone(), reader: None }
    }
}

impl Reader {
    async fn open(link: &Link, stream: &str) -> Result<Self, String> {
        let stream = link.stream(stream).await?;
        let config = pull::Config {
            durable_name: Some(link.service.clone()),
            deliver_policy: DeliverPolicy::All,
            ack_policy: AckPolicy::Explicit,
            ack_wait: ACK_WAIT,
            max_ack_pending: BATCH as i64,
            ..pull::Config::default()
        };
        let consumer =
            within(ASK_DEADLINE, stream.get_or_create_consumer(&link.service, config)).await?;
        let config = &consumer.cached_info().config;
        let flaws = [
            (config.ack_policy != AckPolicy::Explicit, "has no explicit acknowledgements"),
            (config.max_deliver > 0, "gives a message up after max_deliver"),
            (config.headers_only, "delivers only headers"),
            (
                !config.filter_subjects.is_empty(),
                "has a list of filters, where only one can be followed",
            ),
        ];
        if let Some((_, flaw)) = flaws.iter().find(|(is_there, _)| *is_there) {
            return Err(format!("the durable consumer {} {flaw}", link.service));
        }
        let (pulled, given) = Default::default();
        Ok(Self { stream, consumer, pulled, given, last_delivery: None, covered: None })
    }

    /// Takes what is there, or else waits for one message. A wait for more would hold that one back.
    async fn pull(&mut self) -> Result<(), BoxError> {
        self.covered = None;
        let mut batch = self.consumer.fetch().max_messages(BATCH).messages().await?;
        while let Some(message) = batch.next().await {
            self.pulled.push_back(message?);
        }
        if self.pulled.is_empty() {
            let mut one =
                self.consumer.batch().max_messages(1).expires(LONG_POLL).messages().await?;
            self.pulled.extend(one.next().await.transpose()?);
        }
        Ok(())
    }

    async fn next_batch(&mut self, inbound: &Inbound) -> Result<Vec<Received>, BoxError> {
        if self.pulled.is_empty() {
            within(LONG_POLL + SEND_DEADLINE, self.pull()).await?;
        }
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < 2 * BATCH
            && bytes < BATCH_BYTES
            && let Some(message) = self.pulled.pop_front()
        {
            let info = message.info()?;
            let first_delivery = (info.delivered == 1).then_some(info.consumer_sequence);
            let follows_last = first_delivery.is_some_and(|number| {
                number == 1 || Some(number) == self.last_delivery.map(|last| last + 1)
            });
            let earlier = match follows_last {
                true => None,
                false => self.first_uncovered(info.stream_sequence).await?,
            };
            let is_earlier = earlier.is_some();
            let next = earlier.unwrap_or_else(|| StreamMessage {
                subject: message.subject.clone(),
                sequence: info.stream_sequence,
                headers: message.headers.clone().unwrap_or_default(),
                payload: message.payload.clone(),
                time: info.published,
            });
            self.covered = self.covered.max(Some(next.sequence));
            bytes += next.payload.len();
            batch.push(read(inbound, &next));
            if is_earlier {
                self.pulled.push_front(message);
            } else {
                self.last_delivery = first_delivery;
                self.given.push(message);
            }
        }
        Ok(batch)
    }

    /// The first message before this one that may not be stored yet.
    async fn first_uncovered(&mut self, before: u64) -> Result<Option<StreamMessage>, String> {
        let covered = match self.covered {
            Some(covered) => covered,
            None => within(ASK_DEADLINE, self.consumer.get_info()).await?.ack_floor.stream_sequence,
        };
        self.covered = Some(covered);
        if covered + 1 >= before {
            return Ok(None);
        }
        let filter = self.consumer.cached_info().config.filter_subject.as_str();
        let subjects = if filter.is_empty() { ">" } else { filter };
        within(ASK_DEADLINE, async {
            match self.stream.get_first_raw_message_by_subject(subjects, covered + 1).await {
                Ok(message) => Ok(Some(message).filter(|message| message.sequence < before)),
                Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
                Err(error) => Err(error),
            }
        })
        .await
    }

    /// Waits for the server to confirm the last, so that the next pull finds room and a true floor.
    async fn acknowledge(&mut self) -> Result<(), BoxError> {
        let Some(last) = self.given.pop() else { return Ok(()) };
        for message in std::mem::take(&mut self.given) {
            message.ack().await?;
        }
        last.double_ack().await
    }
}

fn read(inbound: &Inbound, message: &StreamMessage) -> Received {
    let headers = message.headers.iter().flat_map(|(name, values)| {
        values.iter().map(move |value| (AsRef::<str>::as_ref(name), value.as_str().as_bytes()))
    });
    let delivery = Delivery {
        place: crate::place(inbound.name()),
        // With the time, as a stream that was deleted and made again has the same numbers.
        position: format!("{}@{}", message.sequence, unix_millis(message)),
        key: None,
        headers: headers.collect(),
        body: &message.payload,
    };
    BINDING.read(inbound, delivery)
}

/// By way of `SystemTime`, as the type of the time depends on the features of `async-nats`.
fn unix_millis(message: &StreamMessage) -> u128 {
    let time = std::time::SystemTime::from(message.time);
    time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_millis()
}

async fn lag(link: Arc<Link>, stream: String) -> Result<u64, String> {
    let reader = Reader::open(&link, &stream).await?;
    let info = reader.consumer.cached_info();
    Ok(info.num_pending + info.num_ack_pending as u64)
}

impl Source for StreamSource {
    async fn receive(&mut self) -> Result<Vec<Received>, BoxError> {
        // Silence may mean that the connection or the consumer is gone, which opening again finds out.
        loop {
            let mut reader = match self.reader.take() {
                Some(reader) => reader,
                None => Reader::open(&self.link, self.inbound.name()).await?,
            };
            let batch = reader.next_batch(&self.inbound).await?;
            if !batch.is_empty() {
                self.reader = Some(reader);
                return Ok(batch);
            }
        }
    }

    async fn acknowledge(&mut self) -> Result<(), BoxError> {
        let Some(mut reader) = self.reader.take() else { return Ok(()) };
        within(ASK_DEADLINE, reader.acknowledge()).await?;
        self.reader = Some(reader);
        Ok(())
    }

    fn lag_probe(&self) -> Option<LagProbe> {
        let (link, stream) = (Arc::clone(&self.link), self.inbound.name().to_owned());
        Some(LagProbe::new(move || lag(Arc::clone(&link), stream.clone()).err_into()))
    }
}
