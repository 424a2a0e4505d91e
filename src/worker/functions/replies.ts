/** Reads a runner's lines. Values are cut out as text and not parsed, so that a 20-digit integer survives. */
import * as v from 'valibot';
import { emptyOutcome, type Outcome } from '../../model/attempt.ts';
import { printable } from '../../model/bytes.ts';
import { DroverError, formatError } from '../../model/errors.ts';
import { splitMembers } from '../../model/input.ts';
import { parseJson, strictJson } from '../../model/json.ts';
import type { Thrown } from '../../model/runner.ts';
import { MIB } from '../../model/units.ts';
import { MAX_VALUE_BYTES } from '../../model/value.ts';
import { isValueId } from '../../model/value-file.ts';
import type { WorkerEvent } from '../../wire/messages.ts';
import type { AttemptOutput } from '../exec/attempt-output.ts';
import type { Exit } from '../exec/exit.ts';
import type { RunContext } from '../run-context.ts';

export type Reply =
  | { kind: 'result' | 'suspend' | 'checkpoint'; value: string; seconds?: number }
  | { kind: 'error'; thrown: Thrown; seconds?: number }
  | { kind: 'open'; id: string }
  | { kind: 'loading'; isLoading: boolean }
  | { kind: 'ready' | 'stopped' | 'stale' }
  | { kind: 'garbage'; error: string };

/** Drover's own runners begin the reply to a call with its time in microseconds. */
const TIMED_REPLY = /^\{"us":\d+,"(?:result|suspend|error)":/;
const TIME_AT = '{"us":'.length;
const RESULT_AT = ',"result":'.length;

const text = (fallback: string): v.GenericSchema<unknown, string> => v.fallback(v.string(), fallback);
const ThrownValue = v.object({
  name: text('Error'),
  message: text(''),
  stack: text(''),
  fields: v.fallback(v.optional(v.record(v.string(), v.unknown())), undefined),
});

function parseThrown(value: string): Thrown {
  const parsed: unknown = JSON.parse(strictJson(value));
  return v.is(v.object({}), parsed)
    ? v.parse(ThrownValue, parsed)
    : { name: 'Error', message: String(parsed), stack: '' };
}

export function parseReply(line: string | null, task: number | undefined): Reply {
  if (line === null) return { kind: 'garbage', error: `its reply is over the limit of ${MAX_VALUE_BYTES / MIB} MiB` };
  const comma = TIMED_REPLY.test(line) ? line.indexOf(',') : -1;
  const seconds = comma < 0 ? undefined : Number(line.slice(TIME_AT, comma)) / 1e6;
  if (comma >= 0 && line[comma + 2] === 'r')
    return { kind: 'result', value: line.slice(comma + RESULT_AT, -1), seconds };
  try {
    const named: unknown = parseJson(line).task ?? task;
    if (named !== task)
      return { kind: 'garbage', error: `its runner answered for task ${JSON.stringify(named)} instead` };
    for (const { name: kind, value } of splitMembers(line.trim())) {
      if (kind === 'result' || kind === 'suspend' || kind === 'checkpoint') return { kind, value, seconds };
      if (kind === 'error') return { kind, thrown: parseThrown(value), seconds };
      if (kind === 'loading') return { kind, isLoading: value === 'true' };
      if (kind === 'open' && isValueId(JSON.parse(value))) return { kind, id: JSON.parse(value) };
      if (kind === 'ready' || kind === 'stopped' || kind === 'stale') return { kind };
    }
  } catch {
    // A line that is not JSON is garbage too.
  }
  return { kind: 'garbage', error: `its runner broke the protocol with the line "${printable(line)}"` };
}

export type CallResult = Extract<Reply, { value: string } | { thrown: Thrown }> | { kind: 'crash'; exit: Exit };

/** `seconds` is for a runner that does not time its calls. A stack goes to the task's stderr, as it would in a script. */
export function buildOutcome(call: CallResult, output: AttemptOutput, seconds: number): Outcome {
  const outcome = emptyOutcome(null, false);
  outcome.seconds = ('seconds' in call ? call.seconds : undefined) ?? Math.round(seconds * 1e6) / 1e6;
  if (call.kind === 'crash') {
    Object.assign(outcome, call.exit);
    if (output.stderr.recentText().includes('heap out of memory')) outcome.error = 'its runner ran out of memory';
    else if (call.exit.signal !== null) outcome.failureCode ??= 'exitStatus';
  } else if (call.kind === 'error') {
    const { thrown } = call;
    if (thrown.stack) output.stderr.sink(Buffer.from(`${thrown.stack}\n`));
    outcome.error = printable(thrown.message ? `${thrown.name}: ${thrown.message}` : thrown.name, 1000);
    outcome.result = JSON.stringify(thrown);
  } else {
    Object.assign(outcome, call.kind === 'result' ? { result: call.value } : { suspended: true });
  }
  return Object.assign(outcome, output.end());
}

export function failSetup(context: RunContext, call: CallResult, output: AttemptOutput): WorkerEvent {
  const { error, result } = buildOutcome(call, output, 0);
  // Some programs, such as Rscript, say on stdout why they cannot start.
  const lastWords = output.stderr.recentText().trim() || output.stdout.recentText().trim();
  const detail = lastWords.split('\n').slice(-20).join('\n');
  const message = formatError(new DroverError('SITE', `the function could not be set up: ${error}`, { detail }));
  return context.failSetup(message, { thrown: result });
}
