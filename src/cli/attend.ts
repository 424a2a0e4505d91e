/** Sees a session through: prints its results, shows its progress, and sums it up. */

import { noteStoreGrowth } from '../admin/store-size.ts';
import { OutputFile } from '../client/output-file.ts';
import type { Session } from '../client/session.ts';
import { shellWord } from '../model/quote.ts';
import { formatDuration, plural, SECOND_MS } from '../model/units.ts';
import type { RunStatus } from '../model/views.ts';
import { findStopCause, nextSteps } from '../results/next-steps.ts';
import { type Face, statusOfSignal } from './face.ts';
import { buildRunInfo } from './output/jsonl.ts';
import { Printer, skipOutput } from './output/printer.ts';
import { ProgressMeter } from './output/progress.ts';
import { ResultFiles } from './output/result-files.ts';
import { chooseExitStatus, describeMerge, EXIT, FailureList, formatTaskCounts } from './output/summary.ts';

const REDRAW_MS = 200;
/** After a signal, how long results that are already stored go on being printed. */
const LAST_PRINTING_MS = 3 * SECOND_MS;

/** Resolves to the exit status. */
export async function attend(session: Session, face: Face, printing: boolean): Promise<number> {
  const startedAtMs = performance.now();
  const { terminal } = face;
  const { signal } = face.context;
  const failures = new FailureList(session.spec.shape);
  const enough = new AbortController();
  if (session.siteCapabilities.some(({ outlivesCoordinator }) => outlivesCoordinator))
    face.partingWords = `pilots may be left; to remove them: drover cancel ${shellWord(session.name)}`;
  const onSignal = (): void => {
    session.interrupt(`interrupted by ${face.stoppedBy}`);
    if (terminal.interactive && face.stoppedBy === 'SIGINT') face.say('stopping; press Ctrl-C again to exit at once');
    setTimeout(() => enough.abort(), LAST_PRINTING_MS);
  };
  if (signal.aborted) onSignal();
  else signal.addEventListener('abort', onSignal);

  const meter = new ProgressMeter(session.siteCapabilities.some(({ hasQueue }) => hasQueue));
  const redrawing = setInterval(() => {
    const { progress } = session;
    if (terminal.interactive) return terminal.showStatus(meter.line(progress, performance.now()));
    const wait = meter.longWait(progress.activity?.waitingFor ?? null, performance.now());
    if (wait) face.say(wait);
  }, REDRAW_MS);

  let trouble: { error: unknown } | undefined;
  let status: RunStatus;
  let isIncomplete = false;
  try {
    const gaveUp = new Promise((resolve) => enough.signal.addEventListener('abort', resolve));
    const delivering = deliver(session, face, printing, failures, enough.signal).then((isWhole) => {
      isIncomplete = !isWhole;
    });
    await Promise.race([delivering, gaveUp]).catch((error: unknown) => {
      if (enough.signal.aborted) return;
      trouble = { error };
      session.interrupt('its output could not be written');
    });
    status = await session.close();
  } finally {
    clearInterval(redrawing);
    terminal.showStatus('');
  }
  if (trouble) throw trouble.error;

  const cutShort = face.stoppedBy !== undefined && (status.state === 'interrupted' || enough.signal.aborted);
  if (status.state !== 'done' || status.restart || terminal.interactive || cutShort) {
    const unprinted = enough.signal.aborted && status.state !== 'interrupted';
    const more = unprinted ? [`Not all was printed. To print it: drover results ${shellWord(status.run)}`] : [];
    summarize(face, status, failures, performance.now() - startedAtMs, more);
  }
  if (face.stoppedBy && cutShort) return statusOfSignal(face.stoppedBy);
  noteStoreGrowth(status.run, printing ? face.context.notify : undefined);
  return chooseExitStatus(status) || (isIncomplete ? EXIT.failed : EXIT.done);
}

/** Resolves to false if the output lacks that of tasks whose output the store has dropped. */
async function deliver(
  session: Session,
  face: Face,
  printing: boolean,
  failures: FailureList,
  enough: AbortSignal,
): Promise<boolean> {
  const { name, spec } = session;
  const files = new ResultFiles(session);
  await files.begin(face.context.notify);
  const file = spec.output.file ? await OutputFile.open(session, spec.output.file) : undefined;
  try {
    const terminal = printing ? face.terminal : undefined;
    const printer = (terminal ?? file) && new Printer(terminal, buildRunInfo(session), spec.output, file);
    const delivered = file ? file.mayDropOutput : printing || spec.output.resultsDir !== null;
    if (!delivered && spec.output.keepOutput !== 'all') {
      face.say(
        file
          ? "all output is kept: the run's store is on another machine, so -o could not be made whole without it"
          : 'all output is kept: with --detach and no -o or --results, it goes nowhere else',
      );
    }
    for await (const page of session.reports(delivered)) {
      const outcomes = page.filter((report) => report.kind !== 'running').filter(({ kind }) => kind === 'taskEnded');
      for (const outcome of outcomes) failures.add(outcome);
      await files.add(outcomes);
      if (printer) await printer.print(page, enough);
      else page.forEach(skipOutput);
      await file?.commit(outcomes);
      enough.throwIfAborted();
    }
    await printer?.finish();
    if (file && !(await file.finish())) face.say(`${file.path} has been left as it was`);
    if (!printer?.droppedTasks.count) return true;
    face.say(unkeptWords(name, printer.droppedTasks, file?.path));
    return false;
  } finally {
    await file?.close();
  }
}

function unkeptWords(run: string, { count, first }: Printer['droppedTasks'], file: string | undefined): string {
  const name = shellWord(run);
  const tasks = plural(count, 'task');
  return [
    file === undefined
      ? `this output is incomplete: that of ${tasks} was printed earlier and not kept (see --keep-output). With -o FILE in place of "> FILE", Drover keeps the file whole.`
      : `the output is incomplete: that of ${tasks} was not kept (see --keep-output), and is not where -o wrote it. Put ${file} back as it was, if it has been changed or removed.`,
    count === first.length
      ? `To run ${count === 1 ? 'it' : 'them'} again: drover redo ${name} --task ${first.join()}`
      : 'To run everything again, repeat the "drover run" line with --restart.',
  ].join('\n');
}

function summarize(face: Face, status: RunStatus, failures: FailureList, elapsedMs: number, more: string[]): void {
  const cause = findStopCause(status);
  if (cause) face.say(cause);
  if (status.ending?.kind === 'badInput' && status.tasks.total === 0 && !status.restart) return;
  const heading = `run ${status.run}${status.state === 'cancelled' ? ' was cancelled' : ''}: ${formatTaskCounts(status)} (${formatDuration(elapsedMs)})`;
  face.say(
    [heading, ...failures.lines(status.tasks.failed), ...describeMerge(status), ...nextSteps(status), ...more].join(
      '\n',
    ),
  );
}
