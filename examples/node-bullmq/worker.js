// Ordinary BullMQ workers, which know nothing of the outbox.
import { Worker } from 'bullmq';
import { Redis } from 'ioredis';

const connection = new Redis(process.env.REDIS_URL, { maxRetriesPerRequest: null });

for (const queue of ['activity', 'emails']) {
  // `id` is the same whenever a job is sent or tried again, so it serves as an idempotency key.
  const print = async ({ id, name, data }) => console.log(JSON.stringify({ queue, id, name, data }));
  new Worker(queue, print, { connection }).on('error', (error) => console.error(error.message));
}
