// Two analyses of the same data sets. The second finds each set in the cache of the runner that loaded it.
// Given the name of a standing pool, it uses that, and so also finds what an earlier script loaded.
import { connectPool, openPool } from 'drover';
import { mean, spread } from './statistics.mjs';

const [, , standing] = process.argv;
const pool = await (standing ? connectPool(standing) : openPool({ workers: 2, slots: 2 }));
const seeds = Array.from({ length: 40 }, (_, index) => index + 1);

for (const [name, task] of Object.entries({ mean, spread })) {
  const results = await pool.map(task, seeds, { affinity: (seed) => seed });
  const loads = results.filter(({ loaded }) => loaded).length;
  console.log(`${name} of set 1: ${results[0].value.toFixed(3)}; ${loads} of ${seeds.length} sets had to be loaded`);
}
await pool.close();
