import { openPool } from 'drover';
import { measure } from './common.mjs';

const pool = await openPool({ slots: 2 });
await measure({ many: (inputs) => pool.map((x) => x, inputs), single: (input) => pool.call((x) => x, input) });
await pool.close();
