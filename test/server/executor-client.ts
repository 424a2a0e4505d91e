// A client that keeps one run's input open, as an executor does. Tests bundle it with a script of theirs.
import { connectScriptPool, openScriptPool } from '../../src/client/script-pool.ts';
import { submit } from '../../src/client/submit.ts';
import { SuppliedInputs } from '../../src/client/supplied-inputs.ts';
import { parseRequest } from '../../src/options/request.ts';
import { Condition } from '../../src/system/clock.ts';

/** `where` has the site options of a pool to open, or is the name of a standing one. */
export async function openExecutor(where, file, options = {}) {
  const notices = [];
  const notify = (message) => notices.push(message);
  const pool = await (typeof where === 'string'
    ? connectScriptPool(where, undefined, notify)
    : openScriptPool(where, notify));
  const request = parseRequest({ options: { ...options, function: file } });
  request.options.lineBuffer = true;
  const { signal } = new AbortController();
  const supplied = new SuppliedInputs({
    isGraph: false,
    needsWholeInput: false,
    gathers: false,
    isExecutor: true,
    stopped: signal,
  });
  const { run } = await submit(request, { pool: pool.handle, notify, signal, supplied });
  const changed = new Condition();
  /** By index, each call's value, or its state and error. */
  const outcomes = new Map();
  const started = new Set();
  const printed = new Map();
  const compact = new Set();
  const follow = async () => {
    for await (const page of run.pages('live')) {
      for (const item of page) {
        const { kind, row } = item;
        const index = (row ?? item).position - run.firstPosition;
        // A copy that was overtaken ends after its task.
        if (outcomes.has(index) && kind !== 'attemptEnded')
          throw new Error(`input ${index} has news after its outcome`);
        if (kind === 'started') started.add(index);
        if (kind === 'value') compact.add(index);
        if (row) printed.set(index, (printed.get(index) ?? '') + Buffer.concat([...item.newOutput('stdout')]));
        if (kind === 'value' || kind === 'taskEnded')
          outcomes.set(
            index,
            !row || row.state === 'done' ? JSON.parse((row ?? item).result) : `${row.state}: ${row.error}`,
          );
      }
      changed.notify();
    }
  };
  const followed = follow();
  return {
    pool: pool.handle,
    run,
    notices,
    outcomes,
    started,
    printed,
    compact,
    until: (holds) => changed.waitUntil(holds),
    add(input, taskOptions = null) {
      supplied.add(JSON.stringify(input), taskOptions);
      return supplied.count - 1;
    },
    async call(input) {
      const index = this.add(input);
      await changed.waitUntil(() => outcomes.has(index));
      return outcomes.get(index);
    },
    async close() {
      supplied.end();
      await followed;
      await run.close();
      await pool.close();
    },
  };
}
