//! Sending to one subject.

use std::error::Error as _;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{HeaderMap, Subject};
use futures_util::future::join_all;
use outbox_broker::CONTENT_TYPE;
use outbox_engine::connect::{Message, SendError, Sink};
use tokio::time::timeout;

use crate::BINDING;
use crate::link::{Link, SEND_DEADLINE, no_stream};

#[doc(hidden)]
pub struct SubjectSink {
    link: Arc<Link>,
    subject: Subject,
}

impl SubjectSink {
    pub(crate) fn new(link: Arc<Link>, subject: &str) -> Self {
        Self { link, subject: subject.to_owned().into() }
    }

    /// JetStream, and the place of this subject's stream if a message may have come from there.
    async fn prepare(&self, messages: &[Message]) -> Result<(Context, Option<String>), String> {
        let of_any_stream = crate::place("");
        let mut origins = messages.iter().filter_map(Message::origin);
        let place = match origins.any(|origin| origin.place().starts_with(&of_any_stream)) {
            true => Some(crate::place(&self.link.stream_of(&self.subject).await?)),
            false => None,
        };
        Ok((self.link.jetstream().await?, place))
    }

    async fn publish(&self, jetstream: &Context, message: &Message) -> Result<(), SendError> {
        let mut headers = HeaderMap::new();
        for (name, value) in BINDING.headers(message, &self.link.service)? {
            headers.insert(name, value);
        }
        headers.insert("content-type", CONTENT_TYPE);
        headers.insert(async_nats::header::NATS_MESSAGE_ID, self.message_id(message));
        let payload = message.event().payload().to_owned().into();
        let publishing = async {
            jetstream.publish_with_headers(self.subject.clone(), headers, payload).await?.await
        };
        match timeout(SEND_DEADLINE, publishing).await {
            Ok(confirmed) => confirmed.map(drop).map_err(|error| self.verdict(&error, message)),
            Err(_) => Err(SendError::unavailable("NATS did not confirm in time")),
        }
    }

    /// A stream drops repeats by this, whatever their subject. A backfill is no repeat.
    fn message_id(&self, message: &Message) -> String {
        let began = message.replay().and_then(|began| began.duration_since(UNIX_EPOCH).ok());
        let replay = began.map(|began| format!("/{}", began.as_millis())).unwrap_or_default();
        format!("{}/{}{replay}", message.event().id(), self.subject)
    }

    fn verdict(&self, error: &PublishError, message: &Message) -> SendError {
        let answer = error.source().and_then(|source| source.downcast_ref::<jetstream::Error>());
        let is_too_large = answer.is_some_and(|answer| {
            [ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM, ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM]
                .contains(&answer.error_code())
        });
        if is_too_large || error.kind() == PublishErrorKind::MaxPayloadExceeded {
            let bytes = message.event().payload().len();
            SendError::refused(format!(
                "this message of {bytes} bytes is too large for max_payload or its stream: {error}"
            ))
        } else if error.kind() == PublishErrorKind::StreamNotFound {
            SendError::unavailable(no_stream(&self.subject) + ", or its stream has no leader")
        } else {
            SendError::unavailable(error)
        }
    }
}

impl Sink for SubjectSink {
    async fn send(&self, messages: &[Message]) -> Vec<Result<(), SendError>> {
        let (jetstream, own_place) = match self.prepare(messages).await {
            Ok(prepared) => prepared,
            Err(cause) => return vec![Err(SendError::unavailable(cause)); messages.len()],
        };
        let (jetstream, own_place) = (&jetstream, own_place.as_deref());
        let sends = messages.iter().map(|message| async move {
            match message.origin() {
                Some(origin) if Some(origin.place()) == own_place => Ok(()),
                _ => self.publish(jetstream, message).await,
            }
        });
        join_all(sends).await
    }
}
