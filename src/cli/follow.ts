/** Follows a run to its end: prints its results, shows its progress, and sums it up. */

import { noteStoreGrowth } from '../admin/store-size.ts';
import type { SubmittedRun } from '../client/submit.ts';
import { DroverError } from '../model/errors.ts';
import { shellWord } from '../model/quote.ts';
import { formatDuration, SECOND_MS } from '../model/units.ts';
import type { RunStatus } from '../model/views.ts';
import { isUnderWay } from '../model/views.ts';
import { writeOutput } from '../output/run-output.ts';
import { findStopCause, nextSteps } from '../results/next-steps.ts';
import { describeMerge, formatTaskCounts } from '../results/status-text.ts';
import { type CliContext, signalExitStatus } from './cli-context.ts';
import { ProgressMeter } from './output/progress.ts';
import { chooseExitStatus, EXIT, FailureList } from './output/summary.ts';

const REDRAW_MS = 200;
/** After a signal, results that are already stored go on being printed for this long. */
const LAST_PRINTING_MS = 3 * SECOND_MS;

/** Resolves to the exit status. `handedOver` says that another coordinator will write the output. */
export async function followRun(
  submitted: SubmittedRun,
  cli: CliContext,
  prints: boolean,
  handedOver?: AbortSignal,
): Promise<number> {
  const { run, pool } = submitted;
  const { terminal } = cli;
  const { signal, notify } = cli.context;
  const startedAtMs = performance.now();
  const failures = new FailureList(run.definition.spec.shape);
  const printing = new AbortController();
  if (pool.sites.some(({ capabilities }) => capabilities.outlivesCoordinator))
    cli.exitWarning = `pilots may be left; to remove them: drover cancel ${shellWord(run.name)}`;
  const limitPrinting = (): void => void setTimeout(() => printing.abort(), LAST_PRINTING_MS);
  const onSignal = (): void => {
    run.stop({ kind: 'interrupted', message: `interrupted by ${cli.stoppedBy}` });
    if (terminal.isStderrInteractive && cli.stoppedBy === 'SIGINT')
      cli.say('stopping; press Ctrl-C again to exit at once');
    limitPrinting();
  };
  handedOver?.addEventListener('abort', limitPrinting);
  if (signal.aborted) onSignal();
  else signal.addEventListener('abort', onSignal);

  let isIncomplete = false;
  const print = async (): Promise<void> => {
    const onIncomplete = (): void => void (isIncomplete = true);
    const options = {
      terminal: prints ? terminal : undefined,
      notify,
      signal: printing.signal,
      onIncomplete,
      onReopened: (tasks: number[]) => failures.forget(tasks),
    };
    for await (const page of writeOutput(run, options))
      for (const update of page) if (update.kind === 'taskEnded') failures.add(update);
  };
  const stopShowing = showProgress(submitted, cli);
  let printError: { error: unknown } | undefined;
  let status: RunStatus | undefined;
  try {
    const gaveUp = new Promise((resolve) => printing.signal.addEventListener('abort', resolve));
    await Promise.race([print(), gaveUp]).catch((error: unknown) => {
      if (printing.signal.aborted) return;
      printError = { error };
      run.stop({ kind: 'interrupted', message: 'its output could not be written' });
    });
    status = await run.close().finally(() => pool.close());
  } finally {
    stopShowing();
  }
  // A pool that has come back may have refused to go on with the run.
  if (printError?.error instanceof DroverError && printError.error.code === 'USAGE') throw printError.error;
  if (!status)
    throw new DroverError('LINK', `lost the pool that has run ${run.name}`, {
      hint: 'When it is back, repeat the line or use "drover resume".',
    });
  if (printError) throw printError.error;

  // A run whose next coordinator is on its way has nothing to sum up.
  if (status.chain && isUnderWay(status)) return EXIT.resumable;
  const isEmpty = status.tasks.total === 0 && status.state === 'done' && run.definition.start.kind === 'input';
  if (isEmpty) cli.say('the input is empty, so there are no tasks');
  const isUnfinished = status.state === 'interrupted' || status.state === 'paused';
  const isCutShort = cli.stoppedBy !== undefined && (isUnfinished || printing.signal.aborted);
  if (status.state !== 'done' || status.restart || terminal.isStderrInteractive || isCutShort) {
    const isUnprinted = printing.signal.aborted && !isUnfinished;
    const more = isUnprinted ? [`Not all was printed. To print it: drover results ${shellWord(status.run)}`] : [];
    summarize(cli, status, failures, performance.now() - startedAtMs, more);
  }
  if (cli.stoppedBy && isCutShort) return signalExitStatus(cli.stoppedBy);
  await noteStoreGrowth(status.run, prints ? notify : undefined);
  return chooseExitStatus(status) || (isIncomplete ? EXIT.failed : EXIT.done);
}

/** Keeps a status line up to date on a terminal, and elsewhere tells of long waits. It returns what stops that. */
function showProgress({ run, pool }: SubmittedRun, cli: CliContext): () => void {
  const { terminal } = cli;
  const meter = new ProgressMeter(pool.sites.some(({ capabilities }) => capabilities.hasQueue));
  const redrawing = setInterval(() => {
    const { progress } = run;
    if (terminal.isStderrInteractive) return terminal.showStatus(meter.line(progress, performance.now()));
    const wait = meter.longWait(progress.activity?.waitingFor ?? null, performance.now());
    if (wait) cli.say(wait);
  }, REDRAW_MS);
  return () => {
    clearInterval(redrawing);
    terminal.showStatus('');
  };
}

function summarize(cli: CliContext, status: RunStatus, failures: FailureList, elapsedMs: number, more: string[]): void {
  const cause = findStopCause(status);
  if (cause) cli.say(cause);
  if (status.ending?.kind === 'badInput' && status.tasks.total === 0 && !status.restart) return;
  const heading = `run ${status.run}${status.state === 'cancelled' && status.open > 0 ? ' was cancelled' : ''}: ${formatTaskCounts(status)} (${formatDuration(elapsedMs)})`;
  const details = [...failures.lines(status.tasks.failed), ...describeMerge(status), ...nextSteps(status), ...more];
  cli.say([heading, ...details].join('\n'));
}
