/** Checks `-o` and `--columns` before a run is opened, so that a line which is refused changes nothing. */

import { checkOutputFile, storedSpecOf } from '../../client/output-checks.ts';
import type { Adjustments, RunRequest } from '../../client/requests.ts';
import type { OutputSpec } from '../../model/run.ts';
import { resolveRunName } from '../../results/run-names.ts';
import { checkColumns } from './csv.ts';

/** A program and its script are the first words of a command. */
function programWords(command: string | null): string[] {
  return (command ?? '')
    .trim()
    .split(/\s+/, 2)
    .filter((word) => /[./]/.test(word));
}

function otherOutputs(
  { joblog }: Partial<OutputSpec>,
  reduceTo: string | undefined,
): Record<string, string | null | undefined> {
  return { '--joblog': joblog, '--reduce-to': reduceTo };
}

/** `files` are those that the inputs are read from. */
export function checkRunOutput(request: RunRequest, files: string[], readsStdin: boolean): void {
  const { name, output, inputs, staging, reduce } = request;
  if (!output.file) return;
  const values = inputs.sources.flatMap((source) => (source.kind === 'values' ? source.values : []));
  checkOutputFile(output.file, {
    run: name,
    inputs: [...files, ...staging.files, request.function?.file ?? '', ...programWords(inputs.command), ...values],
    readsStdin,
    outputs: otherOutputs(output, reduce.to),
  });
}

/** Returns the output options that will be in force, as far as they can be told. */
export function checkResumedOutput(
  typed: string | undefined,
  { output: given, reduce }: Adjustments,
): Partial<OutputSpec> {
  const run = resolveRunName(typed);
  const spec = storedSpecOf(run);
  const output = { ...spec?.output, ...given };
  if (spec) checkColumns({ shape: spec.shape, isCall: spec.function !== null }, given.columns);
  if (!output.file) return output;
  checkOutputFile(output.file, {
    run,
    inputs: [...(spec?.output.inputFiles ?? []), spec?.function?.file ?? '', ...programWords(spec?.command ?? null)],
    readsStdin: false,
    outputs: otherOutputs(output, reduce.to ?? spec?.reduce?.to),
  });
  return output;
}
