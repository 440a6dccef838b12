//! Questions to the cluster: whether a topic is there, and how far the service's group is behind.

use std::sync::Arc;
use std::time::Duration;

use outbox_broker::Risk;
use outbox_engine::admin::Level;
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::metadata::{Metadata, MetadataTopic};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::context::{Closing, Context, blocking};

pub(crate) const ASK_DEADLINE: Duration = Duration::from_secs(5);
/// More than can pile up between two questions.
const MAX_EVENTS: usize = 100;

type Onlooker = Arc<Closing<BaseConsumer<Context>>>;

/// A consumer that reads nothing, made when it is first needed.
pub(crate) struct Inspector {
    config: ClientConfig,
    context: Context,
    consumer: Mutex<Option<Onlooker>>,
}

impl Inspector {
    pub fn new(config: ClientConfig) -> Self {
        Self { config, context: Context::default(), consumer: Mutex::default() }
    }

    /// An error if the topic is not there.
    pub async fn risks(self: &Arc<Self>, topic: &str) -> Result<Vec<Risk>, String> {
        let (inspector, topic) = (Arc::clone(self), topic.to_owned());
        blocking(move || {
            let metadata =
                inspector.ask(|consumer| consumer.fetch_metadata(Some(&topic), ASK_DEADLINE))?;
            let partitions = described(&metadata, &topic)?.partitions();
            let has_one_copy = partitions.iter().any(|partition| partition.replicas().len() < 2);
            let risk = has_one_copy.then(|| Risk {
                level: Level::Warning,
                text: "has one replica, so a power cut can lose what Kafka has confirmed".into(),
                remedy: "give it three replicas, and min.insync.replicas=2",
            });
            Ok(Vec::from_iter(risk))
        })
        .await
    }

    /// The messages of a topic that are past the group's committed offsets.
    pub async fn lag(self: Arc<Self>, topic: String) -> Result<u64, String> {
        blocking(move || {
            let metadata =
                self.ask(|consumer| consumer.fetch_metadata(Some(&topic), ASK_DEADLINE))?;
            let partitions = described(&metadata, &topic)?.partitions();
            let all_at = |offset| {
                let mut list = TopicPartitionList::new();
                for partition in partitions {
                    list.add_partition_offset(&topic, partition.id(), offset)?;
                }
                KafkaResult::Ok(list)
            };
            let ends = |end| {
                self.ask(|consumer| {
                    offsets(consumer.offsets_for_times(all_at(end)?, ASK_DEADLINE)?)
                })
            };
            let committed = self.ask(|consumer| {
                offsets(consumer.committed_offsets(all_at(Offset::Invalid)?, ASK_DEADLINE)?)
            })?;
            let (first, last) = (ends(Offset::Beginning)?, ends(Offset::End)?);
            let next =
                committed.into_iter().zip(first).map(|(committed, first)| committed.max(first));
            Ok(last.into_iter().zip(next).map(|(last, next)| last.saturating_sub(next)).sum())
        })
        .await
    }

    fn ask<T>(
        &self,
        question: impl FnOnce(&BaseConsumer<Context>) -> KafkaResult<T>,
    ) -> Result<T, String> {
        let consumer = self.consumer().map_err(|error| error.to_string())?;
        let answer = question(&consumer);
        // Its logs and errors wait in a queue, and reach the context only by a poll. Each poll takes
        // one, and gives nothing for a log line, so only the count tells when to stop.
        for _ in 0..MAX_EVENTS {
            drop(consumer.poll(Duration::ZERO));
        }
        answer.map_err(|error| self.context.explain(&error))
    }

    fn consumer(&self) -> KafkaResult<Onlooker> {
        let mut kept = self.consumer.lock();
        let consumer = match kept.take() {
            Some(consumer) => consumer,
            None => {
                Arc::new(Closing::onlooker(self.config.create_with_context(self.context.clone())?))
            }
        };
        Ok(Arc::clone(kept.insert(consumer)))
    }
}

/// A topic's part of the metadata, or why it has none.
pub(crate) fn described<'m>(
    metadata: &'m Metadata,
    topic: &str,
) -> Result<&'m MetadataTopic, String> {
    let found = metadata.topics().iter().find(|described| described.name() == topic);
    match found.map(|described| (described, described.error().map(RDKafkaErrorCode::from))) {
        Some((described, None)) => Ok(described),
        None | Some((_, Some(RDKafkaErrorCode::UnknownTopicOrPartition))) => {
            Err(format!("Kafka has no topic {topic}"))
        }
        Some((_, Some(code))) => Err(format!("Kafka refuses the topic {topic}: {code}")),
    }
}

/// In the list's order. A partition without one has 0.
fn offsets(list: TopicPartitionList) -> KafkaResult<Vec<u64>> {
    let elements = list.elements();
    let offsets = elements.iter().map(|element| {
        element.error()?;
        Ok(element.offset().to_raw().and_then(|raw| u64::try_from(raw).ok()).unwrap_or(0))
    });
    offsets.collect()
}
