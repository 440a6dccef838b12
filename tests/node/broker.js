// A client of Kafka, NATS or RabbitMQ that shares no code with the connectors.
//
//   node broker.js KIND ADDRESS create|send|read NAME FILE
//
// FILE has the argument as JSON. NAME is a topic; a stream and its subject; or an exchange and its queue.
import { readFileSync } from "node:fs";

const [kind, address, action, name, file] = process.argv.slice(2);
const argument = JSON.parse(readFileSync(file, "utf8"));
const client = await import(`./brokers/${kind}.js`);
const { encode, decode } = action === "create" ? {} : await import("./brokers/cloudevents.js");

const actions = {
  create: () => client.create(address, name, argument),
  send: () => client.send(address, name, argument.map((message) => encode(kind, message))),
  read: async () => (await client.read(address, name)).map((message) => decode(kind, message)),
};
process.stdout.write(JSON.stringify((await actions[action]()) ?? null), () => process.exit());
