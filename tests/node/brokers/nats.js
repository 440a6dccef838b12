import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect, headers as emptyHeaders } from "@nats-io/transport-node";

// Without TLS, which the server offers with a certificate that only the worker is told to trust.
const server = (address) => connect({ servers: address.split(","), tls: null });

export async function create(address, name, { replicas = 1, maxBytes = -1, durable, take = 0 }) {
  const connection = await server(address);
  const manager = await jetstreamManager(connection);
  await manager.streams.add({ name, subjects: [name, `${name}.>`], num_replicas: replicas, max_msg_size: maxBytes });
  if (durable) await manager.consumers.add(name, { ack_policy: "explicit", ...durable });
  // As a worker does that dies with messages in hand.
  for (let taken = 0; taken < take; taken++) {
    await (await jetstream(connection).consumers.get(name, durable.durable_name)).next();
  }
}

export async function send(address, subject, messages) {
  const stream = jetstream(await server(address));
  for (const message of messages) {
    const headers = emptyHeaders();
    Object.entries(message.headers).forEach(([name, value]) => headers.set(name, value));
    await stream.publish(subject, message.body, { headers });
  }
}

export async function read(address, name) {
  const manager = await jetstreamManager(await server(address));
  const messages = [];
  for (let seq = 1, { state } = await manager.streams.info(name); seq <= state.last_seq; seq++) {
    const message = await manager.streams.getMessage(name, { seq });
    const headers = Object.fromEntries(message.header.keys().map((name) => [name, message.header.get(name)]));
    messages.push({ key: message.subject, headers, body: message.string() });
  }
  return messages;
}
