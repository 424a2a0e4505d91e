// node longest.mjs [SITE]: finds the longest Collatz chain that starts below 1,000.
import { openPool } from 'drover';
import chain from './chain.mjs';

function* starts() {
  for (let start = 1; start < 1000; start++) yield start;
}

const pool = await openPool({ on: process.argv[2] ?? 'local', workers: 2 });
const options = { setupArgs: { stepsPerAttempt: 100 }, speculate: true };
let longest;
for await (const record of pool.stream(chain, starts(), options)) {
  if (record.state !== 'done') throw new Error(record.error);
  if (!longest || record.result > longest.result) longest = record;
}
console.log(`${longest.input} takes ${longest.result} steps`);
await pool.close();
