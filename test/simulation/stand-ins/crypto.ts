// node:crypto
import { world } from '../world.ts';

export * from 'crypto';
export const randomBytes = (length) => Buffer.from(Array.from({ length }, () => world.random.whole(0, 255)));
export const randomUUID = () => randomBytes(18).toString('hex');
