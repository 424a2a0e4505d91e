// node:crypto
import { world } from '../world.ts';

export * from 'crypto';
export const randomBytes = (length) => Buffer.from(Array.from({ length }, () => world.random.whole(0, 255)));

export function randomUUID() {
  const uuid = randomBytes(18).toString('hex');
  world.current.uuids.add(uuid);
  return uuid;
}
