// Sends Float64Arrays of 4 MiB to two processes and back, and checks each. It prints its milliseconds and its peak memory.
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';

const LENGTH = 2 ** 19;
const [way, count] = [process.argv[2], Number(process.argv[3])];
const pattern = Float64Array.from({ length: LENGTH }, (_, index) => Math.sqrt(index));
const bytesOf = (array) => Buffer.from(array.buffer, array.byteOffset + 8, array.byteLength - 8);

function negateFirst(array) {
  array[0] = -array[0];
  return array;
}

function* makeArrays(length) {
  for (let serial = 1; serial <= length; serial++) yield pattern.with(0, serial);
}

function check(serial, result) {
  assert.equal(result[0], -serial);
  assert.ok(result instanceof Float64Array && bytesOf(result).equals(bytesOf(pattern)));
}

async function openDrover() {
  const { openPool } = await import('drover');
  const pool = await openPool({ slots: 2 });
  async function send(length) {
    let checked = 0;
    for await (const { task, result } of pool.stream(negateFirst, makeArrays(length))) {
      check(task, result);
      checked++;
    }
    assert.equal(checked, length);
  }
  return { send, close: () => pool.close() };
}

/** Each child has two arrays on their way, so that it never waits for the next. */
function openChildren() {
  const children = [0, 1].map(() => fork(import.meta.filename, ['child'], { serialization: 'advanced' }));
  async function feed(child, arrays) {
    const waiting = [];
    const sendNext = () => {
      const { value } = arrays.next();
      if (value) waiting.push(value[0]);
      if (value) child.send(value);
    };
    child.on('message', (result) => {
      check(waiting.shift(), result);
      sendNext();
    });
    sendNext();
    sendNext();
    while (waiting.length > 0) await once(child, 'message');
    child.removeAllListeners('message');
  }
  function send(length) {
    const arrays = makeArrays(length);
    return Promise.all(children.map((child) => feed(child, arrays)));
  }
  return { send, close: () => children.map((child) => child.disconnect()) };
}

if (way === 'child') {
  process.on('message', (array) => process.send(negateFirst(array)));
} else {
  const { send, close } = await (way === 'drover' ? openDrover() : openChildren());
  await send(8);
  const startedAt = performance.now();
  await send(count);
  console.log(JSON.stringify({ ms: performance.now() - startedAt, peakMb: process.resourceUsage().maxRSS * 1.024e-3 }));
  await close();
}
