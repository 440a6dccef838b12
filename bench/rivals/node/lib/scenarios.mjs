// Every scenario drives a rival through the object that its `open` returns:
//   publish(client, payloads)  publishes events inside the caller's transaction
//   start(run)                 starts the worker, which calls run(handler, payload)
//   backlog()                  counts the runs that are not yet recorded as done
//   stop()                     stops the worker
//   close()                    stops it too, and releases everything else
// In `process`, publish enqueues one instance for each payload, and backlog counts the unfinished ones.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { count, prepared, transaction } from './database.mjs';
import { HANDLERS, Tally, payload } from './workload.mjs';

const TIMEOUT_MS = 300_000;
const SEED_BATCH = 1000;
const PUBLISH_CONNECTIONS = 8;
const PUBLISH_SLICES = 6;
const PUBLISH_SLICE_MS = 500;
const WARM_UP_MS = 1000;

const secondsSince = (start) => (performance.now() - start) / 1000;
const inParallel = (width, body) => Promise.all(Array.from({ length: width }, body));
const insertBusinessRow = (client, n) => prepared(client, 'INSERT INTO transactions (amount) VALUES ($1)', [n]);

async function seed(pool, rival, events) {
  for (let first = 0; first < events; first += SEED_BATCH) {
    const batch = Array.from({ length: Math.min(SEED_BATCH, events - first) }, (_, i) => payload(first + i));
    await transaction(pool, (client) => rival.publish(client, batch));
  }
  await pool.query('VACUUM ANALYZE');
}

/** Waits until every run is recorded as done, checks the tally and returns when that was. */
async function finish(rival, tally, events) {
  for (const deadline = performance.now() + TIMEOUT_MS; performance.now() < deadline; await sleep(5)) {
    // The time that the count takes is not the rival's.
    const askedAt = performance.now();
    if (tally.runs >= events * HANDLERS.length && await rival.backlog() === 0) {
      await rival.stop();
      tally.assertExactlyOnce(events);
      return askedAt;
    }
  }
  throw new Error('timed out waiting for the runs to be recorded as done');
}

export async function drain(pool, rival, events) {
  await seed(pool, rival, events);
  const tally = new Tally(events);
  const startedAt = performance.now();
  await rival.start(tally.run);
  return { seconds: (await finish(rival, tally, events) - startedAt) / 1000 };
}

export async function load(pool, rival, rate, seconds, connections) {
  const most = rate * seconds;
  const tally = new Tally(most);
  const [committingAt, firstRunAt] = [new Float64Array(most), new Float64Array(most)];
  await rival.start((handler, event) => {
    firstRunAt[event.n] ||= performance.now();
    tally.run(handler, event);
  });
  await sleep(WARM_UP_MS);

  let events = 0;
  const startedAt = performance.now();
  await inParallel(connections, async () => {
    while (events < most && secondsSince(startedAt) < seconds) {
      const n = events++;
      const earlyMs = startedAt + n * 1000 / rate - performance.now();
      if (earlyMs > 0) await sleep(earlyMs);
      await transaction(pool, async (client) => {
        await insertBusinessRow(client, n);
        await rival.publish(client, [payload(n)]);
        committingAt[n] = performance.now();
      });
    }
  });
  const achieved = events / secondsSince(startedAt);
  await finish(rival, tally, events);

  const waits = firstRunAt.map((at, n) => at - committingAt[n])
    .filter((_, n) => committingAt[n] >= startedAt + WARM_UP_MS).sort();
  const percentile = (share) => waits[Math.ceil(waits.length * share) - 1];
  return { events_per_second: achieved, p50_ms: percentile(0.5), p99_ms: percentile(0.99) };
}

export async function publish(pool, rival) {
  let published = 0;
  const bare = (client) => insertBusinessRow(client, 0);
  const publishing = async (client) => {
    await bare(client);
    await rival.publish(client, [payload(published++)]);
  };

  async function rate(body, ms) {
    let commits = 0;
    const startedAt = performance.now();
    await inParallel(PUBLISH_CONNECTIONS, async () => {
      for (; performance.now() - startedAt < ms; commits++) await transaction(pool, body);
    });
    return commits / secondsSince(startedAt);
  }

  await rate(publishing, WARM_UP_MS);
  // Plans made for the empty tables would slow some rivals until autovacuum came by.
  await pool.query('ANALYZE');
  let [bareRates, publishRates] = [0, 0];
  for (let slice = 0; slice < PUBLISH_SLICES; slice++) {
    bareRates += await rate(bare, PUBLISH_SLICE_MS);
    publishRates += await rate(publishing, PUBLISH_SLICE_MS);
  }
  assert.equal(await rival.backlog(), published * HANDLERS.length, 'the wrong number of runs wait');
  return { ratio: publishRates / bareRates };
}

export async function relay(pool, rival, events) {
  await seed(pool, rival, events);
  const startedAt = performance.now();
  await rival.relayAll();
  const seconds = secondsSince(startedAt);
  assert.equal(await rival.backlog(), events * HANDLERS.length, 'the wrong number of runs wait');
  return { seconds };
}

async function processes(pool, rival, instances) {
  // No unique key, so that a step that commits twice shows as a row too many.
  await pool.query('CREATE TABLE steps (instance int NOT NULL, step int NOT NULL)');
  const figures = await drain(pool, rival, instances);
  for (const rows of ['steps', '(SELECT DISTINCT * FROM steps) AS distinct_steps']) {
    assert.equal(await count(pool, rows), instances * HANDLERS.length, 'the steps left the wrong number of rows');
  }
  return figures;
}

// Declared under another name, so that it does not hide Node's `process`.
export { processes as process };
