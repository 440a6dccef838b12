// bullmq.js PREFIX QUEUE: runs the queue's due jobs one by one, and prints them and the delayed ones.
// A job fails as often as its data's `failures` says. BULLMQ_PACKAGE=bullmq5 takes version 5.
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';

const { Queue, Worker } = await import(process.env.BULLMQ_PACKAGE ?? 'bullmq');
const [prefix, name] = process.argv.slice(2);
const connection = new Redis(process.env.BULLMQ_URL, { maxRetriesPerRequest: null });
const queue = new Queue(name, { connection, prefix });
const describe = ({ id, name, data, opts, attemptsMade }) => ({ id, name, data, opts, attemptsMade });

const ran = [];
const worker = new Worker(name, async (job) => {
  if (job.attemptsMade < job.data?.failures) throw new Error('as asked');
  ran.push(describe(job));
}, { connection, prefix });

const isUnderWay = (job) => job.attemptsMade > 0 || !job.opts.delay;
while ((await queue.getJobs(['waiting', 'prioritized', 'active', 'delayed'])).some(isUnderWay)) await sleep(10);
await worker.close();
const delayed = (await queue.getDelayed()).map(describe);
console.log(JSON.stringify({ ran, delayed, kept: await queue.getCompletedCount() }));
await queue.close();
connection.disconnect();
