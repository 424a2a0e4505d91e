/** Pilots that are child processes, linked by a pipe. Each has its own session, so Ctrl-C reaches only Drover. */
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { Socket } from 'node:net';
import { messageOf } from '../model/errors.ts';
import { PILOT_MARK, type PilotListing, type PilotRef, type Submission } from '../model/pilot.ts';
import { withFile } from '../system/files.ts';
import { killFamily } from '../system/processes.ts';
import { lastWords, type SiteContext, type SiteDriver } from './driver.ts';
import { PIPE_FD, writeScript } from './script.ts';

export class LocalDriver implements SiteDriver {
  readonly #context: SiteContext;
  readonly #children = new Map<string, ChildProcess>();

  constructor(context: SiteContext) {
    this.#context = context;
  }

  async submit(id: string): Promise<Submission> {
    const context = this.#context;
    const files = context.filesOf(id);
    const script = writeScript(context, id);
    const child = withFile(files.log, 'a', (log) =>
      spawn('bash', [script], { cwd: context.folder, detached: true, stdio: ['ignore', log, log, 'pipe'] }),
    );
    try {
      await once(child, 'spawn');
    } catch (error) {
      return { kind: 'refused', words: `cannot start bash in ${context.folder}: ${messageOf(error)}` };
    }
    const job = String(child.pid);
    this.#children.set(id, child);
    child.on('exit', (code, signal) => {
      // A worker that exits cleanly has ended its own tasks.
      if (code !== 0) this.#kill(id);
      this.#children.delete(id);
      const reason = signal ? `it was killed by ${signal}` : `it exited with status ${code}`;
      context.ended({ id, job, kind: 'ended', reason, words: lastWords(files), expected: false });
    });
    const link = child.stdio[PIPE_FD];
    // An idle pool must not keep a script from ending.
    child.unref();
    if (link instanceof Socket) context.piped(id, link.unref());
    return { kind: 'accepted', job };
  }

  list(pilots: PilotRef[]): Promise<PilotListing> {
    return Promise.resolve({
      ok: true,
      pilots: pilots.map((pilot) =>
        this.#children.has(pilot.id)
          ? { ...pilot, kind: 'running', leftMs: null }
          : { ...pilot, kind: 'unlisted', words: '' },
      ),
    });
  }

  cancel(pilots: PilotRef[]): Promise<null> {
    for (const { id } of pilots) this.#kill(id);
    return Promise.resolve(null);
  }

  /** An earlier coordinator's pilots are found by their mark alone, since their pids may have been reused. */
  #kill(id: string): void {
    const pid = this.#children.get(id)?.pid;
    killFamily({ leaders: pid ? [pid] : [], marks: [`${PILOT_MARK}=${this.#context.filesOf(id).name}`] });
  }
}
