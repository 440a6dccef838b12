// bullmq_steps.js QUEUE STEP...: pauses (`pause`), resumes (`resume`) or adds a job of that name.
// Prints how many jobs then wait. BULLMQ_PACKAGE=bullmq5 takes version 5.
import { Redis } from 'ioredis';

const { Queue } = await import(process.env.BULLMQ_PACKAGE ?? 'bullmq');
const [name, ...steps] = process.argv.slice(2);
const connection = new Redis(process.env.BULLMQ_URL, { maxRetriesPerRequest: null });
const queue = new Queue(name, { connection });

for (const step of steps) await (['pause', 'resume'].includes(step) ? queue[step]() : queue.add(step, {}));
console.log(await queue.count());
await queue.close();
connection.disconnect();
