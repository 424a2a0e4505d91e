/** Prints reports in a run's format, to the terminal or to the file of `-o`. */

import type { OutputFile } from '../../client/output-file.ts';
import { STREAMS, type Stream } from '../../model/attempt.ts';
import { bytesFromText } from '../../model/bytes.ts';
import { inputToWords } from '../../model/input.ts';
import type { OutputSpec } from '../../model/run.ts';
import type { EndedUpdate, TaskUpdate } from '../../results/updates.ts';
import { CsvFormat } from './csv.ts';
import { LineBuffer } from './line-buffer.ts';
import { jsonRecord, type RunFacts, resultOf } from './records.ts';
import type { Terminal } from './terminal.ts';

type Text = Buffer | string;
type Piece = [Stream, Text];
type PrintSpec = Pick<OutputSpec, 'format' | 'tag' | 'lineBuffer' | 'columns'>;

const SHOWN_UNKEPT = 20;

export class Printer {
  /** The tasks whose output should have been printed, but had been dropped from the store. */
  readonly droppedTasks = { count: 0, first: new Array<number>() };
  /** A detached run has no terminal, and only fills its file. */
  readonly #terminal: Terminal | undefined;
  readonly #file: OutputFile | undefined;
  readonly #facts: RunFacts;
  readonly #spec: PrintSpec;
  readonly #csv: CsvFormat | undefined;
  /** For each task that is being printed as it runs. */
  readonly #shapers = new Map<number, { attemptId: number } & Record<Stream, LineBuffer>>();

  constructor(terminal: Terminal | undefined, facts: RunFacts, spec: PrintSpec, file?: OutputFile) {
    this.#terminal = terminal;
    this.#file = file;
    this.#facts = facts;
    // A task's output can be found in the file again only if it is there in one piece.
    this.#spec = { ...spec, lineBuffer: spec.lineBuffer && !file?.isIndexed };
    this.#csv =
      spec.format === 'csv'
        ? new CsvFormat(facts, spec.columns, (report, header, row) => this.#outcome(report, header, row))
        : undefined;
  }

  /** Resolves when the page has been written. */
  async print(page: TaskUpdate[], signal?: AbortSignal): Promise<void> {
    for (const report of page) {
      for (const [stream, data] of this.#pieces(report)) {
        this.#write(stream, data);
        if (!this.#terminal?.isFull && !this.#file?.isFull) continue;
        await this.#flush();
        // A write that the kernel takes at once gives timers and sockets no turn.
        await new Promise((resolve) => setImmediate(resolve));
        signal?.throwIfAborted();
      }
    }
    await this.#flush();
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

  *#pieces(report: TaskUpdate): Generator<Piece> {
    const { format, tag, lineBuffer } = this.#spec;
    const { isCall } = this.#facts;
    if (report.kind !== 'taskEnded' && !lineBuffer) return skipOutput(report);
    const shapers = lineBuffer || tag ? this.#shapersOf(report) : undefined;
    const streamOf = (stream: Stream, to: Stream): Iterable<Text> =>
      shapers
        ? this.#lines(report, stream, shapers[stream], to)
        : report.kind === 'running'
          ? []
          : report.output(stream);
    // A call's stdout has results alone. The stderr of a task that was kept from an earlier run is not shown again.
    const asides =
      report.kind === 'taskEnded' && report.isReplayed ? [] : isCall ? STREAMS : format === 'text' ? STDERR : [];
    if (isCall) for (const stream of asides) for (const text of streamOf(stream, 'stderr')) yield ['stderr', text];
    for (const text of this.#stdoutOf(report, () => streamOf('stdout', 'stdout'))) yield ['stdout', text];
    if (!isCall) for (const stream of asides) for (const text of streamOf(stream, 'stderr')) yield ['stderr', text];
  }

  #stdoutOf(report: TaskUpdate, printed: () => Iterable<Text>): Iterable<Text> {
    const { format, tag } = this.#spec;
    if (report.kind !== 'taskEnded') return this.#facts.isCall ? [] : printed();
    if (this.#csv) return this.#csv.add(report);
    if (format === 'jsonl') return this.#outcome(report, format, jsonRecord(report, this.#facts));
    if (!this.#facts.isCall) return this.#outcome(report, tag ? 'tagged text' : format, printed());
    const value = resultOf(report.row);
    return value === undefined ? [] : [`${tag ? this.#tagOf(report) : ''}${value}\n`];
  }

  /** Gives all that stdout gets for a task. `style` differs whenever the same task would be printed otherwise. */
  #outcome(report: EndedUpdate, style: string, fromStore: Iterable<Text>): Iterable<Text> {
    const { task, outputKept, stdoutBytes, stderrBytes } = report.row;
    const isDropped = !outputKept && stdoutBytes + stderrBytes > 0;
    // A call's result is always kept, and what it printed is only a remark.
    const isNeeded =
      isDropped &&
      (stdoutBytes > 0 || this.#spec.format !== 'text') &&
      !this.#facts.isCall &&
      (this.#csv?.hasOutput ?? true);
    const recovered = isDropped ? this.#file?.recover(report, style, isNeeded) : undefined;
    if (recovered || !isNeeded) return this.#file?.track(report, style, recovered ?? fromStore) ?? fromStore;
    if (this.droppedTasks.count++ < SHOWN_UNKEPT) this.droppedTasks.first.push(task);
    return fromStore;
  }

  #tagOf({ row: result }: TaskUpdate): string {
    return `${inputToWords(result.input, this.#facts.shape).join(' ')}\t`;
  }

  #shapersOf(report: TaskUpdate): Record<Stream, LineBuffer> {
    const { task, attemptId } = report.row;
    const tag = this.#spec.tag ? bytesFromText(this.#tagOf(report)) : undefined;
    const known = this.#shapers.get(task);
    const shapers =
      known?.attemptId === attemptId ? known : { attemptId, stdout: new LineBuffer(tag), stderr: new LineBuffer(tag) };
    if (report.kind === 'running') this.#shapers.set(task, shapers);
    else this.#shapers.delete(task);
    return shapers;
  }

  *#lines(report: TaskUpdate, stream: Stream, shaper: LineBuffer, to: Stream): Generator<Text> {
    const isWhole = report.kind !== 'running' && !this.#spec.lineBuffer;
    for (const bytes of isWhole ? report.output(stream) : report.newOutput(stream)) yield* shaper.push(bytes);
    if (report.kind === 'running') return;
    yield* shaper.end();
    if (!this.#spec.tag) return;
    // The next task's tag must start a line.
    if (to !== 'stdout' || !this.#file) this.#terminal?.endLine(to);
    else if (!this.#file.atLineStart) yield '\n';
  }
}

const STDERR = ['stderr'] as const;

/** A running task is reported again and again until its new output has been read. */
export function skipOutput(report: TaskUpdate): void {
  if (report.kind === 'running') for (const stream of STREAMS) for (const _bytes of report.newOutput(stream));
}
