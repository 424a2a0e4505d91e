// Each program is run as `node PROGRAM many|single COUNT`. It checks every result, and for `single` prints the median.
import assert from 'node:assert/strict';

export async function measure({ many, single }) {
  const [mode, count] = [process.argv[2], Number(process.argv[3])];
  const inputs = Array.from({ length: count }, (_, index) => index);
  if (mode === 'many') return assert.deepEqual(await many(inputs), inputs);
  const times = [];
  for (const input of inputs) {
    const startedAt = performance.now();
    assert.equal(await single(input), input);
    times.push(performance.now() - startedAt);
  }
  console.log(times.toSorted((a, b) => a - b)[Math.floor(count / 2)]);
}
