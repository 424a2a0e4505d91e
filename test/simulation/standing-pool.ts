// The operator of a standing pool, who starts it again whenever it has ended, and stops it once its users are content.
import { stopDeadPool } from '../../src/admin/cancel.ts';
import { RemotePool } from '../../src/client/remote-pool.ts';
import { parseSiteOptions } from '../../src/options/parse.ts';
import { StandingPool } from '../../src/server/standing-pool.ts';
import { POOL_FOLDER, POOL_NAME } from './scenario.ts';
import { startProcess, world } from './world.ts';

const NOTICE_MS = 3000;

/** Calls `onNoticed` with the pool's process, once that must have noticed that a client on its own host has ended. */
export function noteClientEnd({ followsOn: line }, onNoticed) {
  if (!line || line.isRemote) return;
  const pool = line.coordinator;
  // The second wait starts after any stall that has held up the first.
  pool.after(NOTICE_MS, () => pool.after(NOTICE_MS, () => onNoticed(pool)));
  if (pool.isAlive) world.count('clientLeft');
}

export class Operator {
  #process;
  #started = 0;
  #onStopped;

  constructor() {
    this.#serve();
  }

  /** Stops the pool for good, as often as it takes to end its pilots. */
  stop(onStopped) {
    this.#onStopped = onStopped;
    if (this.#process.isAlive) this.#process.interrupt();
  }

  #serve() {
    const process = this.#start('serve', async ({ context }) => {
      const pool = await StandingPool.open(POOL_NAME, parseSiteOptions(world.scenario.sites), context);
      if (context.signal.aborted) pool.stop();
      context.signal.addEventListener('abort', () => (world.random.chance(0.5) ? pool.stop() : stopByCommand(pool)));
      await pool.untilStopped();
      world.count('standingPoolStopped');
    });
    process.onEnd.add(() => process.hasCrashed && world.count('standingPoolCrashed'));
  }

  #start(command, work) {
    let hasPilots = true;
    const process = startProcess(`${command}-${++this.#started}`, 'coordinator', async () => {
      try {
        await work(process);
      } catch (error) {
        // `drover set --pool` holds the store of a pool that is not running for a moment, or for as long as it stalls.
        const isHeld = world.processes.some(({ isSteering, isAlive }) => isSteering && isAlive);
        if (error.code === 'LIVE' && isHeld) return error.message;
        if (error.name !== 'AbortError') throw error;
      }
      if (process.isAlive) hasPilots = world.checkers.poolEnds(POOL_FOLDER).length > 0;
      return undefined;
    });
    process.onEnd.add(() => {
      const { outside, random } = world;
      outside.after(random.between(100, random.pick([3000, 3000, 100_000])), () => this.#consider(hasPilots));
    });
    this.#process = process;
    return process;
  }

  #consider(hasPilots) {
    const stopsPilots = hasPilots && (this.#onStopped || world.random.chance(0.1));
    if (stopsPilots) this.#start('stop', ({ context }) => stopDeadPool(POOL_NAME, context));
    else if (this.#onStopped) this.#onStopped();
    else this.#serve();
  }
}

/** If `drover stop` does not get through, a signal follows. */
function stopByCommand(pool) {
  const server = world.current;
  const client = startProcess(`stop for ${server.name}`, 'client', async () => {
    try {
      await (await RemotePool.connect({ pool: POOL_NAME })).stop();
    } catch (error) {
      if (error.code !== 'LINK') throw error;
    }
  });
  client.onEnd.add(() => server.after(0, () => pool.stop()));
}
