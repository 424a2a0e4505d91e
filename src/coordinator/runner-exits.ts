/**
 * A runner whose exit fails may have left files short that finished tasks wrote to, so its runs must not end as a success.
 * Runners mostly exit after their run's ending is stored, and that ending is then replaced.
 */
import type { Changes } from '../model/change.ts';
import { spell } from '../model/option-names.ts';
import type { Ending, RunId } from '../model/run.ts';
import type { RunnerExitNotice } from '../model/runner.ts';
import { noRunChanges } from './commit.ts';
import type { LiveRun } from './live-run.ts';

const failedExit = (): Ending => ({
  kind: 'halted',
  message: spell`a runner did not exit well, so files that its tasks wrote may be incomplete; run them again with --update`,
  hasFailedExit: true,
});

export class RunnerExits {
  /** This is the message about the first exit that has failed. */
  firstFailure: string | undefined;
  /** These are the runs whose stores may still be open. */
  readonly #runs = new Map<RunId, { run: LiveRun; hasFailed: boolean }>();
  /** Each `collect` under way has a map here, which holds the notices by their text. */
  readonly #collectors = new Set<Map<string, RunnerExitNotice>>();

  watch(run: LiveRun): void {
    for (const [id, watched] of this.#runs) if (watched.run.options.store.closed) this.#runs.delete(id);
    this.#runs.set(run.id, { run, hasFailed: false });
  }

  /** Gives what the user should hear of the exits that come while `work` is done. */
  async collect(work: () => Promise<unknown>): Promise<RunnerExitNotice[]> {
    const notices = new Map<string, RunnerExitNotice>();
    this.#collectors.add(notices);
    await work();
    this.#collectors.delete(notices);
    return [...notices.values()];
  }

  noteExit({ message, hasFailed, runs }: RunnerExitNotice & { runs: RunId[] }): void {
    for (const notices of this.#collectors) notices.set(message, { message, hasFailed });
    if (!hasFailed) return;
    this.firstFailure ??= message;
    for (const watched of runs.flatMap((id) => this.#runs.get(id) ?? [])) {
      const { run } = watched;
      const { store, writer } = run.options;
      const isFirstFailure = !watched.hasFailed;
      watched.hasFailed = true;
      if (!isFirstFailure || run.ending?.kind !== 'finished' || store.closed) continue;
      const changes = { ...noRunChanges(), endings: [{ run: run.id, ending: failedExit() }] };
      run.withStore(() => store.commit(undefined, [[writer, changes]]));
    }
  }

  /** Changes the ending of each run in which an exit failed while it was live. */
  amend({ endings }: Changes): void {
    for (const change of endings)
      if (change.ending.kind === 'finished' && this.#runs.get(change.run)?.hasFailed) change.ending = failedExit();
  }
}
