/** Checks added tasks against those that the run has. Each look-up uses an index, so the size of the run does not matter. */

import { parseCommand, parsePlain } from '../../inputs/placeholders.ts';
import { quoteId } from '../../model/bytes.ts';
import { inputError } from '../../model/errors.ts';
import type { InputBatch, TaskIdentity } from '../../model/input.ts';
import type { RunSpec } from '../../model/run.ts';
import { requireRun } from '../../results/run-names.ts';
import { GraphChecker } from '../../store/graph-checker.ts';
import { findTaskById, hasTaskKey, isInInput } from '../../store/read/tasks.ts';
import { Store } from '../../store/store.ts';
import { encodeKey } from '../../store/write/input-matcher.ts';
import { RunWriter } from '../../store/write/run-writer.ts';
import { buildIdentity } from '../run-identity.ts';

/** Gives the identity by which the run recognizes its tasks. */
export function checkAddition(
  { store, writer, name, spec }: { store: Store; writer: RunWriter; name: string; spec: RunSpec },
  { inputs, taskOptions = [], lines = [] }: InputBatch,
): TaskIdentity {
  const { shape, command, key } = spec;
  const template = parseCommand(command, shape, () => {});
  const identity = buildIdentity({
    client: 'command',
    spec,
    template,
    key: key === null ? undefined : parsePlain(key, shape),
  });
  const hint = 'No task was added. "drover redo" runs a task again.';
  const keys = new Set<string>();
  for (const input of key === null ? [] : inputs) {
    const encoded = encodeKey(identity, input);
    if (keys.has(encoded)) throw identity.explicitKey?.repeated(input);
    if (hasTaskKey(store, writer.id, encoded))
      throw inputError(`run ${name} has a task with the key ${quoteId(identity.computeKey(input))} already`, hint);
    keys.add(encoded);
  }

  // Tasks that a reading of the input has yet to list again keep their ids, but nothing can come after them for now.
  const listedTo = Math.max(writer.endPosition, requireRun(store, name).endPosition);
  const isStored = (id: string, end: number): boolean =>
    isInInput(store, writer.id, findTaskById(store, writer.id, id) ?? 0, end);
  const graph = new GraphChecker((line) => (line ? `line ${line}` : 'an input'));
  try {
    for (const id of new Set(taskOptions.flatMap((options) => options?.after ?? [])))
      if (isStored(id, writer.endPosition)) graph.add({ id }, 0);
    for (const [index, options] of taskOptions.entries()) {
      if (options?.id !== undefined && isStored(options.id, listedTo))
        throw inputError(`run ${name} has a task with the id ${quoteId(options.id)} already`, hint);
      if (options) graph.add(options, lines[index] ?? 0);
    }
    graph.checkEdges();
  } finally {
    graph.close();
  }
  return identity;
}
