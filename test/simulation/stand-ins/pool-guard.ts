// The guard of a script's pool, which is a process that starts when the script ends.
import { removeAbandonedPool } from '../../../src/admin/cancel.ts';
import { Process, world } from '../world.ts';

export function guardPool(folder) {
  const script = world.current;
  const clearUp = () => {
    const guard = new Process(`the guard of ${script.name}`);
    guard.after(world.random.between(10, 1000), async () => {
      const isRemoved = await removeAbandonedPool(folder, guard.context);
      if (isRemoved) world.count('poolRemovedByGuard');
      guard.end('exits');
    });
  };
  script.onEnd.add(clearUp);
  return () => script.onEnd.delete(clearUp);
}

export const guardFolder = () => () => {};
