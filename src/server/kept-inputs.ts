/** A named run must be able to go on without its client, so its store keeps the value files that its inputs refer to. */

import { setImmediate } from 'node:timers/promises';
import type { TaskStream } from '../coordinator/queue-feeder.ts';
import type { InputBatch } from '../model/input.ts';
import type { RunId } from '../model/run.ts';
import { listFilesToKeep } from '../model/value-file.ts';
import { readStoredTasks } from '../store/read/continuation.ts';
import { readTaggedInputs } from '../store/read/value-files.ts';
import type { Store } from '../store/store.ts';
import { forEachConcurrently } from '../system/maybe-promise.ts';
import type { ClientFiles } from './client-files.ts';
import type { Admission } from './continuing/admit.ts';
import type { RunDefinition } from './run-definition.ts';
import { buildIdentity } from './run-identity.ts';

/** Keeps the files of the setup argument. Gives an input whose batches come only once their files are kept too. */
export async function keepInputFiles(
  store: Store,
  clientFiles: ClientFiles,
  definition: RunDefinition,
  { writer, input }: Admission,
): Promise<TaskStream | undefined> {
  const setupArgs = definition.spec.function?.setupArgs;
  if (setupArgs === undefined) return input;
  const hasExplicitKey = buildIdentity(definition).explicitKey !== undefined;
  // Syncs that overlap share their wait for the disk.
  const keep = (texts: string[]): Promise<void> =>
    forEachConcurrently([...new Set(texts.flatMap(listFilesToKeep))], (id) =>
      store.values.keepInput(writer.id, id, clientFiles.pathOf(id)),
    );
  // A done task that is recognized by its input keeps the input that it ran with.
  const staysAsStored = (task: number | undefined): boolean =>
    task !== undefined &&
    !hasExplicitKey &&
    !store.closed &&
    readStoredTasks(store.database, writer.id, [task]).some(({ state }) => state === 'done');
  async function* keepEach(batches: AsyncIterable<InputBatch>): AsyncGenerator<InputBatch> {
    for await (const batch of batches) {
      await keep(
        batch.inputs.filter(
          (text, index) => listFilesToKeep(text).length > 0 && !staysAsStored(batch.matches?.get(index)),
        ),
      );
      yield batch;
    }
  }
  await dropUnusedInputFiles(store, writer.id, definition);
  await keep([setupArgs]);
  return input && { ...input, batches: keepEach(input.batches) };
}

/** A script that continues a run gives its inputs new files, which leaves the earlier ones unused. */
export async function dropUnusedInputFiles(store: Store, run: RunId, { spec }: RunDefinition): Promise<void> {
  const unused = new Set(store.values.listInputs(run));
  if (unused.size === 0) return;
  for (const id of listFilesToKeep(spec.function?.setupArgs ?? '')) unused.delete(id);
  for (const inputs of readTaggedInputs(store.database, run)) {
    for (const id of inputs.flatMap(listFilesToKeep)) unused.delete(id);
    if (unused.size === 0) return;
    await setImmediate();
  }
  store.values.discard(run, 'input', [...unused]);
}
