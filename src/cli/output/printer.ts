/** Prints reports in a run's format. */
import {
  bytesFromText,
  type OutputSpec,
  plural,
  type Report,
  STREAMS,
  type Stream,
  wordsOf,
} from '../../client/index.ts';
import { CsvFormat } from './csv.ts';
import { LineShaper } from './lines.ts';
import { jsonRecord, resultOf, type RunFacts } from './records.ts';
import type { Terminal } from './terminal.ts';

type Piece = [Stream, Buffer | string];

export class Printer {
  readonly #terminal: Terminal;
  readonly #facts: RunFacts;
  readonly #spec: Pick<OutputSpec, 'format' | 'tag' | 'lineBuffer'>;
  readonly #csv: CsvFormat | undefined;
  /** For each task that is being printed as it runs. */
  readonly #shapers = new Map<number, { ticket: number } & Record<Stream, LineShaper>>();
  #unkept = 0;

  constructor(terminal: Terminal, facts: RunFacts, spec: Pick<OutputSpec, 'format' | 'tag' | 'lineBuffer'>) {
    this.#terminal = terminal;
    this.#facts = facts;
    this.#spec = spec;
    this.#csv = spec.format === 'csv' ? new CsvFormat(facts) : undefined;
  }

  /** Resolves when the page has been written. */
  async print(page: Report[], signal?: AbortSignal): Promise<void> {
    for (const report of page) {
      for (const [stream, data] of this.#pieces(report)) {
        this.#terminal.write(stream, data);
        if (!this.#terminal.isFull) continue;
        await this.#terminal.flush();
        // A write that the kernel takes at once gives timers and sockets no turn.
        await new Promise((resolve) => setImmediate(resolve));
        signal?.throwIfAborted();
      }
    }
    await this.#terminal.flush();
  }

  async finish(): Promise<void> {
    for (const text of this.#csv?.end() ?? []) this.#terminal.write('stdout', text);
    await this.#terminal.flush();
    if (this.#unkept === 0) return;
    this.#terminal.say(
      `this output is incomplete: that of ${plural(this.#unkept, 'task')} was printed earlier and not kept (see --keep-output)`,
    );
  }

  *#pieces(report: Report): Generator<Piece> {
    if (report.kind === 'outcome') {
      const { outputKept, stdoutBytes, stderrBytes } = report.result;
      if (!outputKept && stdoutBytes + stderrBytes > 0) this.#unkept++;
      if (this.#spec.format !== 'text') {
        for (const text of this.#csv?.add(report) ?? jsonRecord(report, this.#facts)) yield ['stdout', text];
        if (this.#facts.isCall) for (const [, bytes] of this.#output(report)) yield ['stderr', bytes];
        return;
      }
    }
    if (!this.#facts.isCall) return yield* this.#output(report);
    // Stdout has results alone.
    for (const [, bytes] of this.#output(report)) yield ['stderr', bytes];
    const value = report.kind === 'outcome' ? resultOf(report.result) : undefined;
    if (value !== undefined) yield ['stdout', `${this.#spec.tag ? this.#tagOf(report) : ''}${value}\n`];
  }

  *#output(report: Report): Generator<Piece> {
    if (this.#spec.lineBuffer || (this.#spec.tag && report.kind === 'outcome')) yield* this.#lines(report);
    else if (report.kind === 'outcome')
      for (const stream of STREAMS) for (const bytes of report.output(stream)) yield [stream, bytes];
  }

  #tagOf({ result }: Report): string {
    return `${wordsOf(result.input, this.#facts.shape).join(' ')}\t`;
  }

  *#lines(report: Report): Generator<Piece> {
    const { task, ticket } = report.result;
    const tag = this.#spec.tag ? bytesFromText(this.#tagOf(report)) : undefined;
    const known = this.#shapers.get(task);
    const shapers =
      known?.ticket === ticket ? known : { ticket, stdout: new LineShaper(tag), stderr: new LineShaper(tag) };
    if (report.kind === 'running') this.#shapers.set(task, shapers);
    else this.#shapers.delete(task);
    for (const stream of STREAMS) {
      for (const bytes of report.unseen(stream)) for (const piece of shapers[stream].push(bytes)) yield [stream, piece];
      if (report.kind === 'running') continue;
      for (const piece of shapers[stream].end()) yield [stream, piece];
      // The next task's tag must start a line.
      if (tag) this.#terminal.endLine(this.#facts.isCall ? 'stderr' : stream);
    }
  }
}
