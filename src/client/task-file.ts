/** Checks a task file before any of it is stored, so that a bad line or a bad graph leaves the run as it was. */
import { existsSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { spoolInput } from '../coordinator/input-spool.ts';
import { checkWholeInputLimit } from '../coordinator/read-ahead.ts';
import type { TaskFile } from '../inputs/inputs.ts';
import { countObjectLines } from '../inputs/json.ts';
import { formatPath, statInput } from '../inputs/source.ts';
import { countInputChars, type InputBatch, MAX_WHOLE_INPUT_TASKS } from '../model/input.ts';
import { MIB, SECOND_MS } from '../model/units.ts';
import { GraphChecker } from '../store/graph-checker.ts';
import { runsFolder } from '../store/layout.ts';

/** A pipe that is silent this long, or has given this much, is taken for one that makes tasks as it goes. */
const PIPE_PAUSE_MS = SECOND_MS;
const PIPE_CHARS = 16 * MIB;
/** No task's line is shorter, so a small file is within the limit without being counted. */
const MIN_LINE_BYTES = 16;

type Batches = AsyncGenerator<InputBatch>;

/**
 * A file is read to its end before this resolves, and a pipe once its first batch is taken. A pipe that makes tasks as it
 * goes is passed on until a task comes after another; from there on, its end is waited for.
 *
 * `isNewRun` says that no task can be done already, so that all of them count towards the limit on a whole input.
 */
export async function checkTaskFile(
  batches: Batches,
  { path, isPipe }: TaskFile,
  isNewRun: boolean,
  stopped: AbortSignal,
): Promise<Batches> {
  const graph = new GraphChecker((line) => (path && line ? `${formatPath(path)}, line ${line}` : 'an input'));
  const options = { folder: existsSync(runsFolder()) ? runsFolder() : tmpdir(), stopped };
  let needsWholeInput = false;

  async function* checkBatches(): Batches {
    const read = { tasks: 0, chars: 0 };
    let needsCount = path !== undefined && !isPipe && statInput(path).size > MIN_LINE_BYTES * MAX_WHOLE_INPUT_TASKS;
    try {
      for await (const { lines, ...batch } of batches) {
        for (const [index, taskOptions] of batch.taskOptions?.entries() ?? [])
          if (taskOptions) graph.add(taskOptions, lines?.[index] ?? 0);
        graph.checkIds();
        needsWholeInput ||= batch.needsWholeInput ?? false;
        read.tasks += batch.inputs.length;
        read.chars += countInputChars(batch);
        if (graph.hasEdges || (needsWholeInput && isNewRun && !isPipe)) {
          // Checking as many lines as the limit takes minutes, and counting them takes seconds.
          const tasks = needsCount && path ? await countObjectLines(path, stopped) : 0;
          checkWholeInputLimit(tasks, { tasks, chars: 0 });
          checkWholeInputLimit(read.tasks, read);
          needsCount = false;
        }
        yield batch;
      }
      graph.checkEdges();
    } finally {
      graph.close();
    }
  }

  async function* markAsWhole(whole: Batches): Batches {
    for await (const batch of whole) yield { ...batch, needsWholeInput };
  }

  async function spoolToEnd(rest: Batches): Promise<Batches> {
    return markAsWhole((await spoolInput(rest, { ...options, inspect: () => true })).batches);
  }

  async function* readPipe(): Batches {
    const start = await spoolInput(checkBatches(), {
      ...options,
      patienceMs: ({ tasks }) => (tasks === 0 || graph.hasEdges ? Infinity : PIPE_PAUSE_MS),
      inspect: (_batch, { chars }) => graph.hasEdges || chars <= PIPE_CHARS,
    });
    if (start.isWhole) return yield* markAsWhole(start.batches);
    for await (const batch of start.batches) {
      const rest = graph.hasEdges ? await spoolToEnd(start.batches) : [];
      yield { ...batch, needsWholeInput: graph.hasEdges };
      yield* rest;
    }
  }

  return isPipe ? readPipe() : spoolToEnd(checkBatches());
}
