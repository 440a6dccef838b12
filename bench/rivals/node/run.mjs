// node run.mjs RIVAL SCENARIO [NUMBER...], as ../README.md describes.
import pg from 'pg';
import * as scenarios from './lib/scenarios.mjs';

const [name, scenario, ...numbers] = process.argv.slice(2);
const { open, settings } = await import(`./rivals/${name}.mjs`);
const url = process.env.DATABASE_URL;
const pool = new pg.Pool({ connectionString: url, max: 20 });
const rival = await open({ url, pool }, settings);
console.log(JSON.stringify(await scenarios[scenario](pool, rival, ...numbers.map(Number))));
await rival.close();
await pool.end();
