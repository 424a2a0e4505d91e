/** The files of `--joblog` and `--results`. Like stdout, they get the whole of a continued run. */

import { accessSync, closeSync, constants, mkdirSync, openSync, readSync, statSync } from 'node:fs';
import { appendFile, mkdir, readFile, writeFile } from 'node:fs/promises';
import { constants as system } from 'node:os';
import { join } from 'node:path';
import { parsePlain } from '../inputs/placeholders.ts';
import { STREAMS } from '../model/attempt.ts';
import { bytesFromText } from '../model/bytes.ts';
import { DroverError, errorMessage, usageError } from '../model/errors.ts';
import { optionName, spell } from '../model/option-names.ts';
import type { OutputSpec } from '../model/run.ts';
import { resolveTaskFolder } from '../model/task-folder.ts';
import { render, type Template } from '../model/template.ts';
import type { EndedUpdate } from '../results/updates.ts';
import type { RunHandle } from '../server/handles.ts';
import { getCapabilities } from '../sites/registry.ts';
import { buildRunInfo, formatJsonLine } from './jsonl.ts';

const JOBLOG_HEADER = 'Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand\n';
const SIGNAL_NUMBERS = new Map<string | null, number>(Object.entries(system.signals));

/** Throws, before anything runs, if the files cannot be written. */
export function checkResultFiles({ joblog, resultsDir }: Partial<OutputSpec>): void {
  const check = (option: string, path: string, attempt: () => void): void => {
    try {
      attempt();
    } catch (error) {
      throw usageError(
        `cannot write ${optionName(option)} ${path}: ${errorMessage(error)}`,
        'Give a path in a folder that exists and is yours.',
      );
    }
  };
  if (joblog) {
    check('joblog', joblog, () => closeSync(openSync(joblog, 'a')));
    if (!isReplaceable(joblog))
      throw usageError(spell`--joblog ${joblog} exists, and is not a job log`, 'Remove it, or give another name.');
  }
  if (!resultsDir) return;
  check('results', resultsDir, () => {
    mkdirSync(resultsDir, { recursive: true });
    accessSync(resultsDir, constants.W_OK);
  });
}

function isReplaceable(joblog: string): boolean {
  const stats = statSync(joblog);
  if (!stats.isFile() || stats.size === 0) return true;
  const start = Buffer.alloc('Seq\t'.length);
  const fd = openSync(joblog, 'r');
  readSync(fd, start);
  closeSync(fd);
  return JOBLOG_HEADER.startsWith(start.toString());
}

export class ResultFiles {
  readonly #run: RunHandle;
  readonly #folderTemplate: Template | undefined;
  readonly #taskByFolder = new Map<string, number>();

  constructor(run: RunHandle) {
    const { output, shape } = run.definition.spec;
    this.#run = run;
    this.#folderTemplate = output.ownResultsDir ? parsePlain(output.ownResultsDir, shape) : undefined;
  }

  async begin(warn: (message: string) => void): Promise<void> {
    const { joblog, resultsDir } = this.#run.definition.spec.output;
    const record = resultsDir && (await readFile(join(resultsDir, '1/record.json'), 'utf8').catch(() => ''));
    if (record && !record.startsWith(`{"run":${JSON.stringify(this.#run.name)},`)) {
      warn(
        `${resultsDir} holds results of another run; those with this run's task numbers are replaced, and the rest stay`,
      );
    }
    if (joblog) await withOutputError(joblog, () => writeFile(joblog, JOBLOG_HEADER));
  }

  async add(updates: EndedUpdate[]): Promise<void> {
    const { joblog, resultsDir } = this.#run.definition.spec.output;
    const ran = updates.filter(({ row }) => row.attempt > 0 || row.state === 'failed');
    if (joblog && ran.length > 0) {
      await withOutputError(joblog, () =>
        appendFile(joblog, bytesFromText(ran.map((update) => this.#formatJoblogLine(update)).join(''))),
      );
    }
    if (resultsDir)
      for (const update of ran) await withOutputError(resultsDir, () => this.#writeFolder(resultsDir, update));
  }

  #formatJoblogLine({ row }: EndedUpdate): string {
    const { task, input, slot, site, host, startedAtMs, seconds, stdoutBytes, exitCode, signal, state } = row;
    let command: string;
    try {
      command = render(this.#run.definition.template, { input, task, slot: slot ?? 1 });
    } catch (error) {
      command = `# ${errorMessage(error)}`;
    }
    // GNU parallel writes ":" for this host, -1 for a task that was stopped, and NUL for a newline.
    const exitValue = state === 'failed' && !exitCode && row.failureCode !== 'exitStatus' ? -1 : (exitCode ?? 0);
    const times = [((startedAtMs ?? 0) / 1000).toFixed(3), (seconds ?? 0).toFixed(3).padStart(10)];
    const fields = [
      task,
      site !== null && getCapabilities(site).isLocal ? ':' : host,
      ...times,
      0,
      stdoutBytes,
      exitValue,
      SIGNAL_NUMBERS.get(signal) ?? 0,
    ];
    return `${fields.join('\t')}\t${command.replaceAll('\n', '\0')}\n`;
  }

  #claimFolder(resultsDir: string, { row: { task, input, slot } }: EndedUpdate): string {
    if (!this.#folderTemplate) return join(resultsDir, String(task));
    const folder = resolveTaskFolder(optionName('results'), resultsDir, this.#folderTemplate, {
      task,
      input,
      slot: slot ?? 0,
    });
    const other = this.#taskByFolder.get(folder) ?? task;
    if (other !== task) throw new Error(`tasks ${other} and ${task} would share ${folder}; add {#} to the path`);
    this.#taskByFolder.set(folder, task);
    return folder;
  }

  async #writeFolder(resultsDir: string, update: EndedUpdate): Promise<void> {
    const folder = this.#claimFolder(resultsDir, update);
    await mkdir(folder, { recursive: true });
    // Where the store has dropped the output, these files may be its only copy.
    if (update.row.outputKept)
      await Promise.all(STREAMS.map((stream) => writeFile(join(folder, stream), update.output(stream))));
    await writeFile(
      join(folder, 'record.json'),
      [
        ...formatJsonLine(update, buildRunInfo({ name: this.#run.name, spec: this.#run.definition.spec }), {
          withOutput: false,
        }),
      ].join(''),
    );
  }
}

async function withOutputError(path: string, write: () => Promise<void>): Promise<void> {
  try {
    await write();
  } catch (error) {
    if (error instanceof DroverError && error.code !== 'INPUT') throw error;
    throw new DroverError('OUTPUT', `cannot write to ${path}: ${errorMessage(error)}`, {
      hint: 'The results are stored. Once that is mended, "drover resume" goes on and writes them all.',
    });
  }
}
