/** These methods of the protocol watch and steer a stored run by its name, and need no open pool. */

import { cancelChosen, changeRun, continueRun, readStatus, readTasks, waitForRun } from '../admin/run-control.ts';
import type { SteeringRequest } from '../client/steer.ts';
import type { Choice } from '../model/choice.ts';
import type { Context, Notify } from '../model/context.ts';
import { errorCode, usageError } from '../model/errors.ts';
import { MAX_TIMER_MS } from '../model/timers.ts';
import { SECOND_MS } from '../model/units.ts';
import type { RunStatus } from '../model/views.ts';
import { readsStdin } from '../options/request.ts';
import { jsonLine, named } from '../options/values.ts';
import { resolveRunName } from '../results/run-names.ts';
import type { Handlers, Params } from './schemas.ts';

type StoredHandlers = Pick<Handlers, Extract<keyof Handlers, `stored.${string}`>>;

const completeChoice = ({ tasks = [], where = [], states = [] }: Partial<Choice>): Choice => ({ tasks, where, states });

/** `left` fires when the client has gone. That ends its waits, but the changes that it has asked for are still made. */
export function buildStoredHandlers(notify: Notify, left: AbortSignal): StoredHandlers {
  const context: Context = { notify, signal: new AbortController().signal };
  return {
    'stored.status': ({ name }) => readStatus(resolveRunName(name)),
    'stored.tasks': ({ name, choice }) => readTasks(resolveRunName(name), completeChoice(choice), context),
    'stored.set': ({ name, options }) => changeRun(resolveRunName(name), { kind: 'set', options }, context),
    'stored.add': (params) => changeRun(resolveRunName(params.name), parseAddition(params), context),
    'stored.pause': ({ name }) => changeRun(resolveRunName(name), { kind: 'pause' }, context),
    'stored.resume': ({ name }) => continueRun(resolveRunName(name), undefined, context),
    'stored.redo': ({ name, choice }) => continueRun(resolveRunName(name), completeChoice(choice), context),
    'stored.cancel': ({ name, choice }) =>
      cancelChosen(resolveRunName(name), choice && completeChoice(choice), context),
    'stored.wait': (params) => wait(params, left),
  };
}

function parseAddition({ values, sources, options }: Params<'stored.add'>): SteeringRequest {
  if (readsStdin({ sources })) throw usageError('stdin carries the protocol, so it cannot be a source');
  if (sources && !values) return { kind: 'add', sources, options };
  if (!values || sources || options) throw usageError('give either values, or sources and their options');
  return { kind: 'add', values: values.map((value, index) => named(`input ${index}`, jsonLine)(value)) };
}

async function wait({ name, timeout }: Params<'stored.wait'>, left: AbortSignal): Promise<RunStatus | null> {
  const stopped = new AbortController();
  const stop = (): void => stopped.abort();
  const timer = timeout === undefined ? undefined : setTimeout(stop, Math.min(timeout * SECOND_MS, MAX_TIMER_MS));
  left.addEventListener('abort', stop);
  if (left.aborted) stop();
  try {
    return await waitForRun(resolveRunName(name), stopped.signal);
  } catch (error) {
    if (stopped.signal.aborted && errorCode(error) === 'ABORT_ERR') return null;
    throw error;
  } finally {
    clearTimeout(timer);
    left.removeEventListener('abort', stop);
  }
}
