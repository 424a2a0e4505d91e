/** Prints task updates in a run's format, to the terminal or to the file of `-o`. */
import { setImmediate } from 'node:timers/promises';
import { parseTag } from '../inputs/placeholders.ts';
import { STREAMS, type Stream } from '../model/attempt.ts';
import { releaseBuffer } from '../model/buffers.ts';
import { bytesFromText } from '../model/bytes.ts';
import { errorMessage } from '../model/errors.ts';
import { inputToWords } from '../model/input.ts';
import type { OutputSpec } from '../model/run.ts';
import { render, type Template } from '../model/template.ts';
import { toPlainJson } from '../model/value.ts';
import type { EndedUpdate, TaskUpdate } from '../results/updates.ts';
import { readValueJson } from '../results/value-json.ts';
import { CsvFormat } from './csv.ts';
import { formatJsonLine, type RunInfo } from './jsonl.ts';
import { LineBuffer } from './line-buffer.ts';
import type { OutputFile, Text } from './output-file.ts';

type PrintSpec = Pick<
  OutputSpec,
  'format' | 'tag' | 'tagString' | 'commandOnStdout' | 'commandOnStderr' | 'lineBuffer' | 'columns'
>;
/** The template is needed only to print commands. */
type PrintedRun = RunInfo & { template?: Template };

export interface OutputStreams {
  /** The writer should wait for `flush` before it writes more. */
  readonly isFull: boolean;
  write(stream: Stream, data: Text): void;
  /** Ends the stream's line, unless it is at the start of one. */
  endLine(stream: Stream): void;
  flush(): Promise<void>;
}

const STDERR = ['stderr'] as const;
const SHOWN_DROPPED = 20;

export class Printer {
  /** These tasks' output should have been printed, but had been dropped from the store. */
  readonly droppedTasks = { count: 0, first: new Array<number>() };
  /** A detached run has no terminal, and only fills its file. */
  readonly #terminal: OutputStreams | undefined;
  readonly #file: OutputFile | undefined;
  readonly #run: PrintedRun;
  readonly #tagTemplate: Template | undefined;
  readonly #spec: PrintSpec;
  readonly #csv: CsvFormat | undefined;
  /** Each task that is being printed as it runs has line buffers here. */
  readonly #buffers = new Map<number, { attemptId: number } & Record<Stream, LineBuffer>>();

  constructor(terminal: OutputStreams | undefined, run: PrintedRun, spec: PrintSpec, file?: OutputFile) {
    this.#terminal = terminal;
    this.#file = file;
    this.#run = run;
    this.#tagTemplate = spec.tagString === undefined ? undefined : parseTag(spec.tagString, run.shape);
    // A task's output can be found in the file again only if it is there in one piece.
    this.#spec = { ...spec, lineBuffer: spec.lineBuffer && !file?.isIndexed };
    if (spec.format === 'csv') this.#csv = new CsvFormat(run, spec.columns, this.#stdoutWithRecovery.bind(this));
  }

  /** Resolves when the page has been written. `onWritten` gets its updates bit by bit, as they are out. */
  async print(
    page: TaskUpdate[],
    signal?: AbortSignal,
    onWritten?: (updates: TaskUpdate[]) => Promise<void>,
  ): Promise<void> {
    let writtenCount = 0;
    for (const [at, update] of page.entries()) {
      for (const [stream, data] of this.#formatUpdate(update)) {
        this.#write(stream, data);
        if (!this.#terminal?.isFull && !this.#file?.isFull) continue;
        await this.#flush();
        if (typeof data !== 'string') releaseBuffer(data);
        await onWritten?.(page.slice(writtenCount, at));
        writtenCount = at;
        // A write that the kernel takes at once gives timers and sockets no turn.
        await setImmediate();
        signal?.throwIfAborted();
      }
    }
    await this.#flush();
    await onWritten?.(page.slice(writtenCount));
  }

  async finish(): Promise<void> {
    for (const text of this.#csv?.end() ?? []) this.#write('stdout', text);
    await this.#flush();
  }

  #write(stream: Stream, data: Text): void {
    if (stream === 'stdout' && this.#file) this.#file.write(data);
    else this.#terminal?.write(stream, data);
  }

  async #flush(): Promise<void> {
    await Promise.all([this.#terminal?.flush(), this.#file?.flush()]);
  }

  *#formatUpdate(update: TaskUpdate): Generator<[Stream, Text]> {
    const { format, tag, lineBuffer, commandOnStdout, commandOnStderr } = this.#spec;
    const { isCall } = this.#run;
    if (update.kind !== 'taskEnded' && !lineBuffer) return skipOutput(update);
    const command = this.#formatCommand(update);
    const buffers = lineBuffer || tag ? this.#getBuffers(update) : undefined;
    const readStream = (stream: Stream, to: Stream): Iterable<Text> => {
      if (buffers) return this.#readLines(update, stream, buffers[stream], to);
      return update.kind === 'running' ? [] : update.output(stream);
    };
    // A call's stdout has results alone. The stderr of a task that was kept from an earlier run is not shown again.
    const toStderr =
      update.kind === 'taskEnded' && update.isReplayed ? [] : isCall ? STREAMS : format === 'text' ? STDERR : [];
    if (command && commandOnStderr && (update.kind === 'running' || !update.isReplayed))
      yield ['stderr', bytesFromText(command)];
    const start = command && tag ? this.#formatTag(update) : '';
    const printed = (): Iterable<Text> =>
      command && commandOnStdout
        ? withCommand(start + command, () => readStream('stdout', 'stdout'))
        : readStream('stdout', 'stdout');
    if (isCall) for (const stream of toStderr) for (const text of readStream(stream, 'stderr')) yield ['stderr', text];
    for (const text of this.#formatStdout(update, printed)) yield ['stdout', text];
    if (!isCall) for (const stream of toStderr) for (const text of readStream(stream, 'stderr')) yield ['stderr', text];
  }

  #formatStdout(update: TaskUpdate, printed: () => Iterable<Text>): Iterable<Text> {
    const { format, tag } = this.#spec;
    if (update.kind !== 'taskEnded') return this.#run.isCall ? [] : printed();
    if (this.#csv) return this.#csv.add(update);
    if (format === 'jsonl') return this.#stdoutWithRecovery(update, format, formatJsonLine(update, this.#run));
    if (!this.#run.isCall) return this.#stdoutWithRecovery(update, this.#textStyle, printed());
    const { verdict, result } = update.row;
    if (verdict !== 'done' || result === null) return [];
    const start = tag ? this.#formatTag(update) : '';
    const { resultPath } = update;
    return resultPath ? formatLargeResult(start, result, resultPath) : [`${start}${toPlainJson(result)}\n`];
  }

  /** Gives all that stdout gets for a task. `style` differs whenever the same task would be printed otherwise. */
  #stdoutWithRecovery(update: EndedUpdate, style: string, fromStore: Iterable<Text>): Iterable<Text> {
    const { task, outputKept, stdoutBytes, stderrBytes } = update.row;
    const isDropped = !outputKept && stdoutBytes + stderrBytes > 0;
    // A call's result is always kept, and what it printed is only incidental.
    const isShown = (stdoutBytes > 0 || this.#spec.format !== 'text') && (this.#csv?.hasOutput ?? true);
    const isNeeded = isDropped && !this.#run.isCall && isShown;
    const recovered = isDropped ? this.#file?.recover(update, style, isNeeded) : undefined;
    if (recovered || !isNeeded) return this.#file?.track(update, style, recovered ?? fromStore) ?? fromStore;
    this.droppedTasks.count++;
    if (this.droppedTasks.count <= SHOWN_DROPPED) this.droppedTasks.first.push(task);
    return fromStore;
  }

  get #textStyle(): string {
    const { tag, tagString, commandOnStdout } = this.#spec;
    return `${tag ? 'tagged ' : ''}text${tagString ?? ''}${commandOnStdout ? ' after commands' : ''}`;
  }

  /** Gives the line with the attempt's command, or nothing if that is not wanted or has been printed. */
  #formatCommand(update: TaskUpdate): string {
    const { template } = this.#run;
    if (!template || !(this.#spec.commandOnStdout ?? this.#spec.commandOnStderr)) return '';
    const { task, attempt, attemptId } = update.row;
    return attempt === 0 || this.#buffers.get(task)?.attemptId === attemptId ? '' : `${fill(template, update)}\n`;
  }

  #formatTag(update: TaskUpdate): string {
    const { row } = update;
    if (this.#tagTemplate) return `${fill(this.#tagTemplate, update)}\t`;
    return `${inputToWords(row.input, this.#run.shape).join(' ')}\t`;
  }

  #getBuffers(update: TaskUpdate): Record<Stream, LineBuffer> {
    const { task, attemptId } = update.row;
    const tag = this.#spec.tag ? bytesFromText(this.#formatTag(update)) : undefined;
    const known = this.#buffers.get(task);
    const buffers =
      known?.attemptId === attemptId ? known : { attemptId, stdout: new LineBuffer(tag), stderr: new LineBuffer(tag) };
    if (update.kind === 'running') this.#buffers.set(task, buffers);
    else this.#buffers.delete(task);
    return buffers;
  }

  *#readLines(update: TaskUpdate, stream: Stream, buffer: LineBuffer, to: Stream): Generator<Text> {
    const isWhole = update.kind !== 'running' && !this.#spec.lineBuffer;
    for (const bytes of isWhole ? update.output(stream) : update.newOutput(stream)) yield* buffer.push(bytes);
    if (update.kind === 'running') return;
    yield* buffer.end();
    if (!this.#spec.tag) return;
    // The next task's tag must start a line.
    if (to !== 'stdout' || !this.#file) this.#terminal?.endLine(to);
    else if (!this.#file.atLineStart) yield '\n';
  }
}

/** The slot of a running attempt is not known, so `{%}` then stays as it is. */
function fill({ parts, shape }: Template, update: TaskUpdate): string {
  const { input, task } = update.row;
  const slot = update.kind === 'running' ? null : update.row.slot;
  const known = parts.map((part) =>
    slot === null && typeof part !== 'string' && part.field.kind === 'slot' ? '{%}' : part,
  );
  try {
    return render({ parts: known, shape }, { input, task, slot: slot ?? 0 });
  } catch (error) {
    return `# ${errorMessage(error)}`;
  }
}

function* withCommand(line: string, readOutput: () => Iterable<Text>): Generator<Text> {
  yield bytesFromText(line);
  yield* readOutput();
}

function* formatLargeResult(start: string, result: string, path: string): Generator<string> {
  yield start;
  yield* readValueJson(result, path);
  yield '\n';
}

/** A running task gets update after update until its new output has been read. */
export function skipOutput(update: TaskUpdate): void {
  if (update.kind === 'running') for (const stream of STREAMS) for (const _bytes of update.newOutput(stream));
}
