//! A new topic, and watching what arrives in it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tokio::time::sleep;

const PARTITIONS: i32 = 4;
const ASK_DEADLINE: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Topic {
    pub brokers: String,
    pub name: String,
    consumer: BaseConsumer,
}

impl Topic {
    pub async fn new(brokers: &str, name: String) -> Result<Self> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", brokers).set("socket.nagle.disable", "true");
        let admin: AdminClient<_> = config.create()?;
        let topic = NewTopic::new(&name, PARTITIONS, TopicReplication::Fixed(1));
        let made = admin.create_topics([&topic], &AdminOptions::new()).await?;
        ensure!(made.iter().all(Result::is_ok), "cannot make a topic: {made:?}");
        let consumer =
            config.set("group.id", "bench").set("enable.auto.commit", "false").create()?;
        let topic = Self { brokers: brokers.into(), name, consumer };
        let started = Instant::now();
        while topic.size().is_err() && started.elapsed() < ASK_DEADLINE {
            sleep(Duration::from_millis(50)).await;
        }
        Ok(topic)
    }

    fn ends(&self) -> Result<TopicPartitionList> {
        let mut ends = TopicPartitionList::new();
        for partition in 0..PARTITIONS {
            ends.add_partition_offset(&self.name, partition, Offset::End)?;
        }
        Ok(self.consumer.offsets_for_times(ends, ASK_DEADLINE)?)
    }

    fn size(&self) -> Result<usize> {
        let ends = self.ends()?;
        let offsets = ends.elements().into_iter().map(|end| end.offset().to_raw().unwrap_or(-1));
        Ok(offsets.map(usize::try_from).sum::<Result<_, _>>()?)
    }

    /// Waits until it has exactly so many messages.
    pub async fn fills_to(&self, messages: usize) -> Result<()> {
        let started = Instant::now();
        while self.size()? < messages {
            ensure!(started.elapsed() < PATIENCE, "only {} messages arrived", self.size()?);
            sleep(Duration::from_millis(20)).await;
        }
        ensure!(self.size()? == messages, "there are {} messages", self.size()?);
        Ok(())
    }

    /// From now on, reads what arrives.
    pub fn follow(&self) -> Result<()> {
        Ok(self.consumer.assign(&self.ends()?)?)
    }

    /// When each of the next messages came, with the `n` of its payload. It blocks.
    pub fn receipts(&self, messages: usize) -> Result<Vec<(usize, Instant)>> {
        #[derive(serde::Deserialize)]
        struct Numbered {
            n: usize,
        }
        let (mut receipts, started) = (Vec::new(), Instant::now());
        while receipts.len() < messages {
            ensure!(started.elapsed() < PATIENCE, "only {} messages came", receipts.len());
            if let Some(message) = self.consumer.poll(ASK_DEADLINE).transpose()? {
                let now = Instant::now();
                let Numbered { n } = serde_json::from_slice(message.payload().unwrap_or_default())?;
                receipts.push((n, now));
            }
        }
        Ok(receipts)
    }
}
