import { FixedQueue, Piscina } from 'piscina';
import { measure } from './common.mjs';

const pool = new Piscina({
  filename: new URL('identity.mjs', import.meta.url).href,
  minThreads: 2,
  maxThreads: 2,
  taskQueue: new FixedQueue(),
  recordTiming: false,
  // The fastest of 1, 16 and 256.
  concurrentTasksPerWorker: 16,
});
await measure({ many: (inputs) => Promise.all(inputs.map((input) => pool.run(input))) });
await pool.destroy();
