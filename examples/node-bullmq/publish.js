// A service that saves transactions. Each commits with its event and its email job, or not at all.
import pg from 'pg';

const count = Number(process.argv[2] ?? 1);
const db = new pg.Client({ connectionString: process.env.DATABASE_URL, query_timeout: 30_000 });
await db.connect();
await db.query('CREATE TABLE IF NOT EXISTS transactions (id serial PRIMARY KEY, cents integer NOT NULL)');

const publish = (type, payload) =>
  db.query('INSERT INTO outbox_events (event_type, payload) VALUES ($1, $2)', [type, JSON.stringify(payload)]);

for (let n = 0; n < count; n++) {
  await db.query('BEGIN');
  const { rows: [transaction] } = await db.query('INSERT INTO transactions (cents) VALUES (950) RETURNING *');
  await publish('transaction.created', transaction);
  await publish('bullmq:emails', { name: 'receipt', data: { id: transaction.id }, opts: { attempts: 3 } });
  await db.query('COMMIT');
}
await db.end();
