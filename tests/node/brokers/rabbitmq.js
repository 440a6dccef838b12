import { connect } from "amqplib";

const open = async (address) => (await connect(address.split(",")[0])).createConfirmChannel();

// A second queue keeps a copy of each message for `read`. A replicated one does without.
export async function create(address, name, { replicas = 1, binding = "#", queueArguments = {} }) {
  const channel = await open(address);
  await channel.assertExchange(name, "topic");
  const quorum = { "x-queue-type": "quorum", "x-delivery-limit": -1, "x-single-active-consumer": true };
  for (const queue of replicas > 1 ? [name] : [name, `${name}.copy`]) {
    await channel.assertQueue(queue, { arguments: replicas > 1 ? quorum : queueArguments });
    await channel.bindQueue(queue, name, binding);
  }
}

export async function send(address, exchange, messages) {
  const channel = await open(address);
  for (const { headers: { "content-type": contentType, ...headers }, body } of messages) {
    channel.publish(exchange, "any", body, { contentType, headers });
  }
  await channel.waitForConfirms();
}

// Nothing is acknowledged, so the copies stay.
export async function read(address, name) {
  const channel = await open(address);
  const messages = [];
  for (let message; (message = await channel.get(`${name}.copy`)); ) {
    const { headers, contentType, deliveryMode } = message.properties;
    const [key, body] = [message.fields.routingKey, message.content.toString()];
    messages.push({ key, headers: { ...headers, "content-type": contentType }, body, persistent: deliveryMode === 2 });
  }
  await channel.close();
  return messages;
}
