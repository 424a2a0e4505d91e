/**
 * Links made through the batch system, for workers that cannot dial out. Such a worker waits on a socket in a folder
 * of its own. The batch system's command starts a shell on its node, which runs the relay that the worker left there.
 */
import type { ChildProcess } from 'node:child_process';
import { Socket } from 'node:net';
import { RELAY_FILE } from '../model/access.ts';
import { MINUTE_MS, SECOND_MS } from '../model/units.ts';
import { nowMs } from '../system/clock.ts';
import { trySignal } from '../system/processes.ts';
import { lastLines, type SiteContext, uniqueName } from './driver.ts';
import { meetingPlace } from './pilot-script.ts';
import { RemoteShell } from './remote-shell.ts';
import type { SubmitHost } from './submit-host.ts';

/** The shell was reached, but the worker is not there yet. It leaves, because it would keep a failed job alive. */
const NOT_YET = 75;
const MAX_GAP_MS = 10 * SECOND_MS;
/** HTCondor refuses for some seconds after a job has started. */
const PATIENCE_MS = MINUTE_MS;

/** Keeps a link to one node of a running pilot, making it anew whenever it breaks. */
export class Attachment {
  readonly #start: () => ChildProcess;
  #child: ChildProcess | undefined;
  #retry: NodeJS.Timeout | undefined;
  #failures = 0;
  #workedAtMs = nowMs();
  #words = '';
  #ended = false;

  constructor(context: SiteContext, submitHost: SubmitHost, pilot: string, argv: string[]) {
    this.#start = () => {
      const shell = new RemoteShell();
      const script = [
        `relay=${meetingPlace(uniqueName(context, pilot))}/${RELAY_FILE}`,
        'for _ in {1..50}; do [ -O "$relay" ] && break; sleep 0.1; done',
        `[ -O "$relay" ] || exit ${NOT_YET}`,
        shell.beginLink,
        'exec /bin/sh "$relay"',
      ];
      let words = '';
      return submitHost.reach(shell, argv, script, {
        printed: (bytes) => {
          this.#words = words = lastLines(words + bytes.toString());
        },
        linked: (link) => {
          this.#failures = 0;
          this.#workedAtMs = Infinity;
          // A command that hangs would otherwise never be replaced.
          const child = this.#child;
          context.linked(
            pilot,
            link.once('close', () => kill(child)),
          );
        },
      });
    };
    this.#attach();
  }

  /** The command's words, if it has been failing for long. */
  get trouble(): string | undefined {
    return nowMs() > this.#workedAtMs + PATIENCE_MS ? this.#words || 'it does not answer' : undefined;
  }

  end(): void {
    this.#ended = true;
    clearTimeout(this.#retry);
    kill(this.#child);
  }

  #attach(): void {
    const child = this.#start();
    this.#child = child;
    child.unref();
    for (const stream of child.stdio) if (stream instanceof Socket) stream.unref();
    const again = (status: unknown): void => {
      if (this.#ended || this.#child !== child) return;
      this.#child = undefined;
      this.#workedAtMs = status === NOT_YET ? nowMs() : Math.min(this.#workedAtMs, nowMs());
      const gapMs = status === NOT_YET ? 0 : Math.min(MAX_GAP_MS, (SECOND_MS / 2) * 1.5 ** this.#failures++);
      this.#retry = setTimeout(() => this.#attach(), gapMs).unref();
    };
    child.on('exit', again).on('error', again);
  }
}

function kill(child: ChildProcess | undefined): void {
  if (child?.pid && child.exitCode === null && child.signalCode === null) trySignal(-child.pid, 'SIGTERM');
}
