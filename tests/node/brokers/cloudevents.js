// Messages as the official CloudEvents SDK writes and reads them. It has a binding for Kafka. That for NATS is
// HTTP's, and RabbitMQ's differs from that only in its prefix.
import { CloudEvent, HTTP, Kafka } from "cloudevents";

const renamed = (headers, from, to) =>
  Object.fromEntries(Object.entries(headers).map(([name, value]) => [name.replace(from, to), value]));

/** From `{ binary }` or `{ structured }` with an event, or from `{ headers, body }` or `{ bytes }` as they are. */
export function encode(kind, { binary, structured, headers = {}, body = "", bytes, key }) {
  if (!binary && !structured) return { key, headers, body: Buffer.from(bytes ?? body) };
  const event = new CloudEvent(binary ?? structured);
  const message = (kind === "kafka" ? Kafka : HTTP)[binary ? "binary" : "structured"](event);
  const texts = Object.entries(message.headers).filter(([, value]) => value !== undefined);
  const own = Object.fromEntries(texts.map(([name, value]) => [name, String(value)]));
  const data = kind === "kafka" ? message.value : message.body;
  return {
    key: message.key,
    headers: kind === "rabbitmq" ? renamed(own, /^ce-/, "cloudEvents_") : own,
    body: Buffer.from(typeof data === "string" ? data : JSON.stringify(data) ?? ""),
  };
}

/** Adds `event`, which the SDK has read and validated, if the message has an id. */
export function decode(kind, message) {
  const headers = renamed(message.headers, /^cloudEvents_/, "ce-");
  if (!headers.ce_id && !headers["ce-id"]) return message;
  const event = kind === "kafka"
    ? Kafka.toEvent({ key: message.key, value: message.body, headers })
    : HTTP.toEvent({ headers, body: message.body });
  event.validate();
  return { ...message, event };
}
