/** `results`, `logs` and `tasks` print what a run has stored. */

import { Command, type CommandUnknownOpts } from '@commander-js/extra-typings';
import { STREAMS } from '../model/attempt.ts';
import { printable } from '../model/bytes.ts';
import { isEveryTask } from '../model/choice.ts';
import { usageError } from '../model/errors.ts';
import { type InputShape, inputToWords } from '../model/input.ts';
import { formatDuration, formatSeconds, plural, SECOND_MS } from '../model/units.ts';
import { chooseFormat, parseRunOptions } from '../options/parse.ts';
import { buildRunInfo, formatJsonLine } from '../output/jsonl.ts';
import { Printer } from '../output/printer.ts';
import { formatInputLabel } from '../results/input-label.ts';
import { buildRecord } from '../results/records.ts';
import { ResultReader } from '../results/result-reader.ts';
import { requireRun, resolveRunName } from '../results/run-names.ts';
import { formatTaskCounts } from '../results/status-text.ts';
import type { ListedTask } from '../results/task-list.ts';
import { formatListedTask, listTasks } from '../results/task-list.ts';
import type { EndedUpdate, TaskUpdate } from '../results/updates.ts';
import { folderOfRun } from '../store/layout.ts';
import { ReadOnlyStore } from '../store/read/read-only-store.ts';
import { addChoiceOptions } from './choice-options.ts';
import type { CliContext } from './cli-context.ts';
import { RUN_ARGUMENT } from './help.ts';
import { addRunFlags } from './option-flags.ts';
import type { Terminal } from './output/terminal.ts';

export function resultsCommand(cli: CliContext): CommandUnknownOpts {
  const command = new Command('results');
  const readChoice = addChoiceOptions(command);
  const given = addRunFlags(command, 'resume', ['format', 'columns', 'tag']);
  return command
    .description("print a run's outputs or records in input order, during or after the run")
    .argument('[RUN]', RUN_ARGUMENT)
    .option('--json', 'the same as --format jsonl')
    .action(async (name, { json }) => {
      const options = parseRunOptions({ format: json && 'jsonl', ...given }, 'resume');
      const { tag = false, columns } = options;
      const { terminal } = cli;
      const choice = readChoice();
      const isOnlyDone = choice.states.every((state) => state === 'done');
      const stored = new ResultReader(name, isOnlyDone);
      const format = chooseFormat(options) ?? 'text';
      const printer = new Printer(terminal, buildRunInfo(stored), { format, columns, tag, lineBuffer: false });
      // Many failures print nothing of their own, so a list of them has a line for each.
      const isList = format === 'text' && choice.states.length > 0 && !choice.states.includes('done');
      for (const page of stored.outcomes(choice, cli.context.notify)) {
        if (!isList) await printer.print(page);
        else for (const update of page) await printWithCause(update);
      }
      await printer.finish();
      if (printer.droppedTasks.count > 0) {
        const where = stored.spec.output.file ? `was written to ${stored.spec.output.file}` : 'was printed earlier';
        cli.say(
          `this output is incomplete: that of ${plural(printer.droppedTasks.count, 'task')} ${where} and not kept (see --keep-output)`,
        );
      }
      const { state } = stored.status;
      if (state === 'running' || state === 'paused' || state === 'interrupted')
        cli.say(`run ${stored.name} is not finished: ${formatTaskCounts(stored.status)}`);
      stored.close();

      async function printWithCause(update: EndedUpdate): Promise<void> {
        const cause = printable(update.row.error ?? buildRecord(stored.name, update.row).state, Infinity);
        terminal.endLine('stdout');
        terminal.write('stdout', `${formatTask(update, stored.spec.shape)}: ${cause}\n`);
        await printer.print([update]);
      }
    });
}

export function logsCommand({ terminal, context }: CliContext): CommandUnknownOpts {
  const command = new Command('logs');
  const readChoice = addChoiceOptions(command);
  return command
    .description("print every attempt's output, or a pilot's log")
    .argument('[RUN]', RUN_ARGUMENT)
    .option('--pilot <ID>', "a pilot's log, by its id or its job's")
    .option('-f, --follow', 'go on as more comes')
    .option('--json', 'print a record per attempt')
    .action(async (name, { pilot, follow = false, json = false }) => {
      const choice = readChoice();
      if (!isEveryTask(choice) && pilot !== undefined) throw usageError('choose tasks or give --pilot, not both');
      const stored = new ResultReader(name);
      if (pilot === undefined) {
        const pages = stored.attempts(choice, { follow, running: !json, notify: context.notify });
        await printAttempts(terminal, stored, pages, json);
      } else {
        for await (const bytes of stored.pilotLog(pilot, follow)) {
          const record = json && JSON.stringify({ run: stored.name, pilot, text: bytes.toString() });
          terminal.write('stdout', record ? `${record}\n` : bytes);
          await terminal.flush();
        }
      }
      stored.close();
    });
}

function formatTask({ row: { task, input } }: TaskUpdate, shape: InputShape): string {
  return `task ${task} (${printable(inputToWords(input, shape).join(' '))})`;
}

function formatAttemptHeading(update: TaskUpdate, shape: InputShape): string {
  const { attempt, worker } = update.row;
  if (worker === null && update.kind !== 'running')
    return `==> ${formatTask(update, shape)}: ${update.row.verdict}: ${update.row.error} <==\n`;
  const start = `${formatTask(update, shape)}, attempt ${attempt} on ${worker}`;
  if (update.kind === 'running') return `==> ${start}: running <==\n`;
  const { verdict, seconds, error, outputKept } = update.row;
  const notes = `${error ? `: ${error}` : ''}${outputKept ? '' : '; output not kept'}`;
  return `==> ${start}: ${verdict} after ${formatDuration((seconds ?? 0) * SECOND_MS)}${notes} <==\n`;
}

async function printAttempts(
  terminal: Terminal,
  stored: ResultReader,
  pages: AsyncIterable<TaskUpdate[]>,
  json: boolean,
): Promise<void> {
  const { shape } = stored.spec;
  let lastHeading = '';
  function* pieces(update: TaskUpdate): Generator<Buffer | string> {
    if (json && update.kind !== 'running') {
      return yield* formatJsonLine(update, buildRunInfo(stored), { perAttempt: true });
    }
    const heading = formatAttemptHeading(update, shape);
    if (heading !== lastHeading) terminal.endLine('stdout');
    if (heading !== lastHeading) yield heading;
    lastHeading = heading;
    for (const stream of STREAMS) yield* update.newOutput(stream);
  }
  for await (const page of pages) {
    for (const update of page) {
      for (const piece of pieces(update)) {
        terminal.write('stdout', piece);
        if (terminal.isFull) await terminal.flush();
      }
    }
    await terminal.flush();
  }
}

export function tasksCommand({ terminal, context }: CliContext): CommandUnknownOpts {
  const command = new Command('tasks');
  const readChoice = addChoiceOptions(command);
  return command
    .description("list a run's tasks, with their state and their time so far")
    .argument('[RUN]', RUN_ARGUMENT)
    .option('--json', 'print a record for each task')
    .action(async (typed, { json }) => {
      const store = new ReadOnlyStore(folderOfRun(resolveRunName(typed)));
      const run = requireRun(store, resolveRunName(typed));
      // The widths are fixed beforehand, so that a million tasks can be printed as they are read.
      const widths = [Math.max(4, String(run.total).length), 9, 7, 12];
      const formatRow = (cells: string[]): string => cells.map((cell, at) => cell.padEnd(widths[at] ?? 0)).join('  ');
      const formatLine = ({ task, state, seconds, worker, input }: ListedTask): string =>
        formatRow([
          String(task),
          state,
          seconds === null ? '-' : formatSeconds(seconds),
          worker ?? '-',
          formatInputLabel(input, run.spec.shape),
        ]);
      let heading = json ? [] : [formatRow(['TASK', 'STATE', 'TIME', 'WORKER', 'INPUT'])];
      for (const page of listTasks(store, run, readChoice(), context.notify)) {
        await terminal.print([...heading, ...page.map(json ? formatListedTask : formatLine)].join('\n'));
        heading = [];
      }
      store.refresh();
    });
}
