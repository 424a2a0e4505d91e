import { connectPool, openPool } from 'drover';
import { measure } from './common.mjs';

const pool = await (process.argv[4] ? connectPool(process.argv[4]) : openPool({ slots: 2 }));
await measure({ many: (inputs) => pool.map((x) => x, inputs), single: (input) => pool.call((x) => x, input) });
await pool.close();
