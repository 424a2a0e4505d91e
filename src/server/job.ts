/** One run on a coordinator, as the command line and the library both follow it. */
import type { Coordinator } from '../coordinator/coordinator.ts';
import type { LiveRun, LiveRunOptions, Work } from '../coordinator/live-run.ts';
import { PrerequisiteTracker } from '../coordinator/prerequisite-tracker.ts';
import { Prerequisites } from '../coordinator/prerequisites.ts';
import { parsePlain } from '../inputs/placeholders.ts';
import { invariant } from '../model/errors.ts';
import type { Activity, Ending, ExecutionSpec, OutputSpec, RunId, Totals } from '../model/run.ts';
import type { Template } from '../model/template.ts';
import { ResultStream, type ReturnValue } from '../results/result-stream.ts';
import { buildRunStatus, type RunStatus } from '../results/status.ts';
import type { TaskUpdate } from '../results/updates.ts';
import { parseStagingTemplates } from '../staging/spec.ts';
import { readAttemptsAfter } from '../store/read/results.ts';
import { findRun, nameBeforeRestart } from '../store/read/runs.ts';
import type { RunWriter } from '../store/write/run-writer.ts';
import { Merger } from './merge/merger.ts';
import { declarationsOf } from './spec.ts';

export interface JobOptions extends Omit<LiveRunOptions, 'execution'> {
  name: string;
  /** For a function, it only shows an input. */
  template: Template;
  environment: NodeJS.ProcessEnv;
  /** It has a store of its own, and may be continued. */
  isKept: boolean;
}

export interface Progress extends Totals {
  inputOpen: boolean;
  /** Attempts that have ended in this process, which is what a rate is measured by. */
  ended: number;
  /** All its tasks have ended, and their results are being merged. */
  isMerging: boolean;
  /** Undefined once the run has ended. */
  activity: Activity | undefined;
}

export function workOf(
  { name, spec, template, code, environment }: Pick<JobOptions, 'name' | 'spec' | 'template' | 'code' | 'environment'>,
  checkpoints: () => string,
  notify: (message: string) => void,
): Work {
  const env = Object.entries(spec.env).flatMap(([key, given]) => {
    const value = given ?? environment[key];
    if (value === undefined) {
      notify(
        `BASH_FUNC_${key}%%` in process.env
          ? `--env ${key} is a function, which local tasks have anyway; for other sites, define and export it in --setup`
          : `--env ${key} is not set here, so tasks do not get it`,
      );
    }
    return value === undefined ? [] : [[key, value] as const];
  });
  const { workdir, timeoutMs, output, pipefail, background } = spec;
  const work = spec.function
    ? { kind: 'function' as const, code: code?.id ?? null, isTable: !spec.shape.json, ...spec.function }
    : { kind: 'command' as const, template, checkpoints: checkpoints(), pipefail, background };
  return {
    code,
    execution: {
      name,
      work,
      workdir,
      ownWorkdir: spec.ownWorkdir ? parsePlain(spec.ownWorkdir, template.shape) : undefined,
      container: spec.container,
      mounted: spec.ownWorkdir && workdir.startsWith(`${spec.folder}/`) ? spec.folder : workdir,
      workdirIsDefault: workdir === spec.folder && !spec.ownWorkdir,
      staging: parseStagingTemplates(spec, template.shape),
      timeoutMs,
      env: Object.fromEntries(env),
      eagerOutput: output.lineBuffer,
    },
  };
}

function trackerOf(
  { store, writer, spec, notify, isKept }: JobOptions,
  execution: ExecutionSpec,
): PrerequisiteTracker | undefined {
  if (!isKept && !spec.out) return undefined;
  const prerequisites = new Prerequisites(spec, execution, declarationsOf(spec), store.settings.secret);
  return new PrerequisiteTracker({
    store,
    stamps: isKept ? store.stampTables(writer.id) : undefined,
    prerequisites,
    notify,
  });
}

export class Job {
  readonly options: JobOptions;
  feed: ResultStream;
  /** Its own attempts have higher ids. */
  readonly earlierAttempts: number;
  readonly #coordinator: Coordinator;
  readonly #run: LiveRun;
  readonly #merger: Merger | undefined;
  #keepOutput: OutputSpec['keepOutput'] = 'all';

  constructor(coordinator: Coordinator, options: JobOptions) {
    const { store, writer, spec, notify } = options;
    this.options = options;
    this.feed = new ResultStream(store, writer, spec.output);
    this.#coordinator = coordinator;
    this.earlierAttempts = store.lastAttemptRow;
    const work = workOf(options, () => writer.checkpoints.prefix(), notify);
    this.#run = coordinator.start({ ...options, ...work, tracker: trackerOf(options, work.execution) });
    this.#merger = spec.reduce && new Merger(coordinator, this.#run, spec.reduce);
  }

  /** Its own and, if it has one, that of its merges. */
  get ledgers(): RunWriter[] {
    return [this.options.writer, this.#merger?.run.options.writer ?? []].flat();
  }

  get id(): RunId {
    return this.#run.id;
  }

  get isOver(): boolean {
    return this.#run.isOver && (this.#merger?.isOver ?? true);
  }

  /** Undefined while it is live, and if a store has failed. */
  get ending(): Ending | undefined {
    const merger = this.#merger;
    if (this.#run.ending?.kind !== 'finished' || !merger) return this.#run.ending;
    const { state, message } = merger.record;
    return state === 'failed' ? { kind: 'mergeFailed', message: message ?? undefined } : merger.run.ending;
  }

  get progress(): Progress {
    const { store, writer } = this.options;
    const ended = store.lastAttemptRow - this.earlierAttempts;
    const merges = this.#run.isOver && !this.isOver ? this.#merger?.run : undefined;
    const activity = this.#coordinator.activity(merges ?? this.#run);
    return { ...writer.totals, inputOpen: writer.inputOpen, ended, isMerging: merges !== undefined, activity };
  }

  /** Running tasks are killed, and cost nothing. */
  stop(ending: Ending): void {
    for (const run of [this.#run, this.#merger?.run]) if (run && !run.isOver) this.#coordinator.stop(run, ending);
  }

  /** For another reader, who is to get every result from the first. */
  rewind(output: OutputSpec): void {
    this.feed = new ResultStream(this.options.store, this.options.writer, output);
  }

  async over(): Promise<void> {
    await this.#run.changed.waitUntil(() => this.#run.isOver);
    await this.#merger?.ended;
  }

  /** Pages of reports. If `delivered`, asking for the next page lets `--keep-output` drop the last one's output. */
  async *reports(delivered: boolean): AsyncGenerator<TaskUpdate[]> {
    this.#keepOutput = delivered ? this.options.spec.output.keepOutput : 'all';
    for await (const page of this.#pages((feed) => feed.next())) {
      yield page;
      this.#dropOutput(page);
    }
  }

  /** The same, but a call that succeeded and printed nothing may come as just its value. */
  values(): AsyncGenerator<(TaskUpdate | ReturnValue)[]> {
    return this.#pages((feed) => feed.nextCompact());
  }

  /**
   * Once a run that is kept is over, this gives its status. It drops what `--keep-output` does not keep of the attempts
   * before each task's last, and undoes a restart that has ended without an attempt.
   */
  conclude(): RunStatus {
    const { store, writer, name } = this.options;
    if (this.#keepOutput !== 'all')
      store.dropEarlierOutput(writer.id, this.#keepOutput === 'none' ? ['done', 'failed'] : ['done']);
    const status = buildRunStatus(store, name, undefined);
    if (!findRun(store, nameBeforeRestart(name))) return status;
    const isGivenUp = status.ending?.kind !== 'interrupted' && readAttemptsAfter(store, writer.id, 0).length === 0;
    if (isGivenUp) store.undoRestart(name);
    return { ...status, restart: isGivenUp ? 'undone' : 'fruitless' };
  }

  async *#pages<Item extends TaskUpdate | ReturnValue>(
    next: (feed: ResultStream) => Item[] | undefined,
  ): AsyncGenerator<(Item | TaskUpdate)[]> {
    const run = this.#run;
    const { feed } = this;
    let outcomes = 0;
    for (;;) {
      const page = next(feed);
      if (page) {
        for (const { kind } of page) if (kind === 'taskEnded' || kind === 'value') outcomes++;
        yield page;
        // A long backlog of results must not hold up heartbeats.
        await new Promise((resolve) => setImmediate(resolve));
      } else if (run.isOver) break;
      else await run.changed.wait();
    }
    const { total } = this.options.writer.totals;
    invariant(
      run.ending?.kind !== 'finished' || outcomes === total,
      () => `${outcomes} of ${total} outcomes were shown`,
    );
    if (run.ending?.kind === 'halted' || run.ending?.kind === 'cancelled') yield* feed.remaining();
    await this.#merger?.ended;
  }

  #dropOutput(page: TaskUpdate[]): void {
    const { store } = this.options;
    if (this.#keepOutput === 'all' || store.failure) return;
    const printed = page.flatMap((report) => (report.kind === 'taskEnded' ? [report.row] : []));
    store.dropOutput(
      printed.filter(
        ({ id, state, outputKept }) => id > 0 && outputKept && (state === 'done' || this.#keepOutput === 'none'),
      ),
    );
  }
}
