// Prints the share of cache hits in a second map over the same inputs, in another order and with another function.
import { openPool } from 'drover';

const options = process.argv[2] === 'with' ? { affinity: String } : {};
const inputs = Array.from({ length: 1000 }, (_, index) => index);
const pool = await openPool({ workers: 4, slots: 2 });
await pool.map(
  (x, { cache }) => cache.remember(x, () => new Promise((done) => setTimeout(done, 10, x))),
  inputs,
  options,
);
const hits = await pool.map(
  async (x, { cache }) => {
    await new Promise((done) => setTimeout(done, 2));
    return cache.has(x);
  },
  inputs.toReversed(),
  options,
);
await pool.close();
console.log(hits.filter(Boolean).length / inputs.length);
