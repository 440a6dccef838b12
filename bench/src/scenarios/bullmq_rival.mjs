// Times the rival's relay alone: its queue is paused, so its worker takes nothing. Runs in its folder.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { transaction, withFreshDatabase } from './lib/database.mjs';
import { HANDLERS, payload } from './lib/workload.mjs';
import { open, presets } from './peers/outbox-bullmq.mjs';

const events = Number(process.env.EVENTS);
const redis = new Redis(process.env.REDIS_URL);

await withFreshDatabase(process.env.DATABASE_URL, async (db) => {
  const rival = await open(db, presets.tuned);
  const payloads = Array.from({ length: events }, (_, n) => payload(n));
  await transaction(db.pool, (client) => rival.publish(client, payloads));
  await db.pool.query('VACUUM ANALYZE');
  await redis.hset(`${db.name}:events:meta`, 'paused', 1);

  const started = performance.now();
  rival.start(() => assert.fail('the queue is paused'));
  const unsent = 'SELECT FROM outbox_events WHERE published_at IS NULL ORDER BY id DESC LIMIT 1';
  while ((await db.pool.query(unsent)).rowCount > 0) await sleep(20);
  const seconds = (performance.now() - started) / 1000;

  const jobs = events * HANDLERS.length;
  const lists = await Promise.all(['wait', 'paused'].map((list) => redis.llen(`${db.name}:events:${list}`)));
  assert.equal(lists[0] + lists[1], jobs);
  await rival.close();
  console.log(JSON.stringify({ jobs_per_second: jobs / seconds }));
});
redis.disconnect();
