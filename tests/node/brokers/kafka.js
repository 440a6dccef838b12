import kafkajs from "kafkajs";

const { Kafka, Partitioners, logLevel } = kafkajs;
const cluster = (address) => new Kafka({ brokers: address.split(","), logLevel: logLevel.NOTHING, retry: { retries: 12 } });

async function connected(client) {
  await client.connect();
  return client;
}

export async function create(address, topic, { replicas = 1, partitions = 1, maxBytes }) {
  const configEntries = maxBytes ? [{ name: "max.message.bytes", value: String(maxBytes) }] : [];
  const topics = [{ topic, numPartitions: partitions, replicationFactor: replicas, configEntries }];
  const admin = await connected(cluster(address).admin());
  await admin.createTopics({ topics, waitForLeaders: false });
  // A broker learns of a topic a moment after the controller has made it.
  while (!(await admin.listTopics()).includes(topic));
}

export async function send(address, topic, messages) {
  const options = { allowAutoTopicCreation: false, createPartitioner: Partitioners.DefaultPartitioner };
  const producer = await connected(cluster(address).producer(options));
  await producer.send({ topic, messages: messages.map(({ key, headers, body }) => ({ key, headers, value: body })) });
}

export async function read(address, topic) {
  const kafka = cluster(address);
  const ends = await (await connected(kafka.admin())).fetchTopicOffsets(topic);
  const count = ends.reduce((sum, { high }) => sum + Number(high), 0);
  const messages = [];
  if (count === 0) return messages;
  const consumer = await connected(kafka.consumer({ groupId: `reader-${process.pid}`, allowAutoTopicCreation: false }));
  await consumer.subscribe({ topic, fromBeginning: true });
  return new Promise((resolve) => consumer.run({
    async eachMessage({ message: { key, value, headers } }) {
      const texts = Object.entries(headers).map(([name, text]) => [name, text.toString()]);
      messages.push({ key: key?.toString(), headers: Object.fromEntries(texts), body: value.toString() });
      if (messages.length === count) resolve(messages);
    },
  }));
}
