/** The one driver for batch systems. A dialect only translates; running, timing out and explaining are done here. */
import {
  type PilotListing,
  type PilotRef,
  type PilotStatus,
  type Submission,
  unreachableFile,
} from '../model/pilot.ts';
import { shellWord } from '../model/quote.ts';
import type { SiteSpec } from '../model/site.ts';
import { MINUTE_MS, plural, SECOND_MS } from '../model/units.ts';
import { readIfThere } from '../system/files.ts';
import { type Reply, runCommand, wordsOfReply } from './command.ts';
import { lastWords, type PilotFiles, type SiteContext, type SiteDriver } from './driver.ts';
import { writeScript } from './script.ts';

const SUBMIT_TIMEOUT_MS = MINUTE_MS;
const QUERY_TIMEOUT_MS = 30 * SECOND_MS;

export type JobState =
  | { kind: 'queued'; reason: string }
  | { kind: 'running'; leftMs: number | null }
  | { kind: 'hopeless'; reason: string; hint: string }
  | { kind: 'ended'; reason: string; expected: boolean };

export interface ListedJob {
  job: string;
  name: string;
  state: JobState;
}

export interface Command<T> {
  argv: string[];
  parse(reply: Reply): T;
}

export interface Dialect {
  /** What its commands, and through them its pilots, may inherit. */
  environment(inherited: NodeJS.ProcessEnv): NodeJS.ProcessEnv;
  submit(spec: SiteSpec, files: PilotFiles): Command<Submission>;
  /** One command for each cluster involved. Each gives the user's jobs, or null if it failed. */
  list(jobs: string[]): Command<ListedJob[] | null>[];
  /** Each gives whether the jobs are gone or going. */
  cancel(jobs: string[]): Command<boolean>[];
}

export function commandLine(argv: string[]): string {
  const flagOf = (word: string): string => /^--[\w-]+=/.exec(word)?.[0] ?? '';
  return argv.map((word) => flagOf(word) + shellWord(word.slice(flagOf(word).length))).join(' ');
}

export class BatchDriver implements SiteDriver {
  readonly #dialect: Dialect;
  readonly #context: SiteContext;
  /** Jobs that are known to be this pool's. An id that is only in the store may since have been given to another. */
  readonly #ours = new Set<string>();

  constructor(dialect: Dialect, context: SiteContext) {
    this.#dialect = dialect;
    this.#context = context;
  }

  async submit(id: string): Promise<Submission> {
    writeScript(this.#context, id);
    const command = this.#dialect.submit(this.#context.spec, this.#context.filesOf(id));
    const reply = await this.#run(command, SUBMIT_TIMEOUT_MS);
    if (reply.status === 'missing') return { kind: 'invalid', words: reply.stderr };
    if (reply.status === 'unfinished') return { kind: 'unclear', words: reply.stderr };
    const submission = command.parse(reply);
    if (submission.kind === 'accepted') this.#ours.add(submission.job);
    return submission;
  }

  async list(pilots: PilotRef[]): Promise<PilotListing> {
    const byName = new Map<string, ListedJob>();
    const byJob = new Map<string, ListedJob>();
    for (const command of this.#dialect.list(pilots.flatMap(({ job }) => job ?? []))) {
      const reply = await this.#run(command, QUERY_TIMEOUT_MS);
      const jobs = command.parse(reply);
      if (!jobs) return { ok: false, words: wordsOfReply(reply) };
      for (const job of jobs) {
        byName.set(job.name, job);
        if (this.#ours.has(job.job)) byJob.set(job.job, job);
      }
    }
    const find = ({ id, job }: PilotRef): ListedJob | undefined =>
      byJob.get(job ?? '') ?? byName.get(this.#context.filesOf(id).name);
    return { ok: true, pilots: pilots.map((pilot) => this.#statusOf(pilot, find(pilot))) };
  }

  async cancel(pilots: PilotRef[]): Promise<string | null> {
    const unsure = pilots.filter(({ job }) => job === null || !this.#ours.has(job));
    const listing: PilotListing = unsure.length > 0 ? await this.list(unsure) : { ok: true, pilots: [] };
    const jobs = [...new Set([...pilots, ...(listing.ok ? listing.pilots : [])].flatMap(({ job }) => job ?? []))];
    let trouble = listing.ok ? undefined : listing.words;
    for (const command of this.#dialect.cancel(jobs.filter((job) => this.#ours.has(job)))) {
      const reply = await this.#run(command, QUERY_TIMEOUT_MS);
      if (!command.parse(reply)) trouble = wordsOfReply(reply);
    }
    if (trouble === undefined) return null;
    return [
      `could not cancel ${plural(pilots.length, 'pilot')} on ${this.#context.spec.name}`,
      trouble.replace(/^/gm, '  | '),
      `Run "drover cancel" to try again${jobs.length > 0 ? ', or:' : '.'}`,
      ...this.#dialect.cancel(jobs).map(({ argv }) => `  ${commandLine(argv)}`),
    ].join('\n');
  }

  #run({ argv }: Command<unknown>, timeoutMs: number): Promise<Reply> {
    return runCommand(argv, { cwd: this.#context.folder, env: this.#dialect.environment(process.env), timeoutMs });
  }

  #statusOf(pilot: PilotRef, listed: ListedJob | undefined): PilotStatus {
    const files = this.#context.filesOf(pilot.id);
    if (!listed) return { ...pilot, kind: 'unlisted', words: lastWords(files) };
    const { state, job } = listed;
    const ref = { id: pilot.id, job };
    this.#ours.add(job);
    if (state.kind === 'ended') return { ...ref, ...state, words: lastWords(files) };
    if (state.kind === 'hopeless') return { ...ref, ...state, words: '' };
    const words = readIfThere(unreachableFile(files.access, this.#context.epoch));
    if (words === undefined) return { ...ref, ...state };
    const hint =
      'Give an address that compute nodes can reach with --advertise, or ports that the firewall leaves open with ' +
      '--port FIRST-LAST; check --bind and DROVER_BIND; or run Drover itself inside a batch job.';
    return { ...ref, kind: 'hopeless', reason: 'cannot reach the coordinator', words, hint };
  }
}
