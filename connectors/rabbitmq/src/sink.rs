//! Sending to one exchange.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use lapin::options::BasicPublishOptions;
use lapin::protocol::AMQPSoftError;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Confirmation};
use outbox_broker::CONTENT_TYPE;
use outbox_engine::connect::{Message, SendError, Sink};
use tokio::time::timeout;

use crate::BINDING;
use crate::link::{Link, explain, is_answer};

const SEND_DEADLINE: Duration = Duration::from_secs(15);
const PERSISTENT: u8 = 2;

type Results = Vec<Result<(), SendError>>;

#[doc(hidden)]
pub struct ExchangeSink {
    link: Arc<Link>,
    exchange: String,
    place: String,
}

struct Outgoing<'m> {
    /// The event's id here, which tells it from the others of its call.
    id: &'m str,
    routing_key: ShortString,
    properties: BasicProperties,
    body: &'m str,
}

/// Why a whole call has no confirmations.
enum Failure {
    /// The server closed the channel because of one message, and does not say which.
    Rejected(String),
    Away(String),
}

impl ExchangeSink {
    pub(crate) fn new(link: Arc<Link>, exchange: &str) -> Self {
        Self { link, exchange: exchange.to_owned(), place: crate::place(exchange) }
    }

    /// `None` for a message that came through this exchange.
    fn outgoing<'m>(&self, message: &'m Message) -> Result<Option<Outgoing<'m>>, SendError> {
        if message.origin().is_some_and(|origin| origin.place() == self.place) {
            return Ok(None);
        }
        let event = message.event();
        let routing_key = ShortString::try_new(event.event_type())
            .map_err(|_| SendError::refused("its type is over the 255 bytes of a routing key"))?;
        let mut headers = FieldTable::default();
        for (name, value) in BINDING.headers(message, &self.link.service)? {
            let name = ShortString::try_new(name).map_err(SendError::refused)?;
            headers.insert(name, AMQPValue::LongString(value.into()));
        }
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_content_type(CONTENT_TYPE.into())
            .with_message_id(event.id().into())
            .with_type(routing_key.clone())
            .with_headers(headers);
        Ok(Some(Outgoing { id: event.id(), routing_key, properties, body: event.payload() }))
    }

    async fn publish(&self, batch: &[Outgoing<'_>]) -> Result<Results, Failure> {
        let borrowed = self.link.borrow().await.map_err(Failure::Away)?;
        match timeout(SEND_DEADLINE, self.publish_on(&borrowed.channel, batch)).await {
            Ok(Ok(results)) => {
                borrowed.give_back();
                Ok(results)
            }
            Ok(Err(error)) if is_answer(&error, AMQPSoftError::PRECONDITIONFAILED) => {
                Err(Failure::Rejected(error.to_string()))
            }
            Ok(Err(error)) => Err(Failure::Away(explain(&error, "exchange", &self.exchange))),
            Err(_) => Err(Failure::Away("RabbitMQ did not confirm in time".into())),
        }
    }

    async fn publish_on(
        &self,
        channel: &Channel,
        batch: &[Outgoing<'_>],
    ) -> lapin::Result<Results> {
        // Without `mandatory`, a message that no queue takes is confirmed and dropped.
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let (mut confirms, mut cut_short) = (Vec::with_capacity(batch.len()), Ok(()));
        for Outgoing { routing_key, properties, body, .. } in batch {
            let (exchange, key) = (self.exchange.as_str().into(), routing_key.clone());
            match channel
                .basic_publish(exchange, key, options, body.as_bytes(), properties.clone())
                .await
            {
                Ok(confirm) => confirms.push(confirm),
                Err(error) => {
                    cut_short = Err(error);
                    break;
                }
            }
        }
        // lapin gives a returned message with whichever confirmation comes next, so its id says whose it is.
        let (mut taken, mut returned) = (Vec::with_capacity(batch.len()), HashSet::new());
        for confirm in confirms {
            // If the channel was closed, a confirmation's error has why, and a later publish's has not.
            let confirmation: Confirmation = confirm.await?;
            taken.push(confirmation.is_ack());
            let back = confirmation.take_message();
            returned.extend(back.and_then(|back| back.delivery.properties.message_id().clone()));
        }
        cut_short?;
        let results = batch.iter().zip(taken).map(|(message, is_taken)| match is_taken {
            _ if returned.contains(message.id) => Err(SendError::refused(format!(
                "unroutable: no queue is bound to the exchange {} for {}",
                self.exchange, message.routing_key
            ))),
            true => Ok(()),
            false => Err(SendError::unavailable("a queue did not take it, as when it is full")),
        });
        Ok(results.collect())
    }

    /// Sends each by itself, to find which one the server rejects.
    async fn publish_singly(&self, batch: &[Outgoing<'_>]) -> Results {
        let mut results = Vec::with_capacity(batch.len());
        for message in batch.chunks(1) {
            match self.publish(message).await {
                Ok(result) => results.extend(result),
                Err(Failure::Rejected(cause)) => results.push(Err(SendError::refused(format!(
                    "RabbitMQ does not take this message: {cause}"
                )))),
                Err(Failure::Away(cause)) => {
                    results.resize(batch.len(), Err(SendError::unavailable(cause)));
                    break;
                }
            }
        }
        results
    }
}

impl Sink for ExchangeSink {
    async fn send(&self, messages: &[Message]) -> Results {
        let mut results = vec![Ok(()); messages.len()];
        let (mut places, mut batch) = (Vec::new(), Vec::new());
        for (place, message) in messages.iter().enumerate() {
            match self.outgoing(message) {
                Ok(Some(outgoing)) => {
                    places.push(place);
                    batch.push(outgoing);
                }
                Ok(None) => {}
                Err(error) => results[place] = Err(error),
            }
        }
        let published = match self.publish(&batch).await {
            Ok(published) => published,
            Err(Failure::Rejected(_)) => self.publish_singly(&batch).await,
            Err(Failure::Away(cause)) => vec![Err(SendError::unavailable(cause)); batch.len()],
        };
        places.into_iter().zip(published).for_each(|(place, result)| results[place] = result);
        results
    }
}
