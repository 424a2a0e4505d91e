/** Every command has a terminal and an exit status, and hears the signals that ask it to stop. */
import { writeSync } from 'node:fs';
import { constants } from 'node:os';
import { isatty } from 'node:tty';
import type { Context } from '../model/context.ts';
import { Terminal } from './output/terminal.ts';

export function signalExitStatus(name: NodeJS.Signals): number {
  return 128 + constants.signals[name];
}

export class CliContext {
  readonly terminal = new Terminal();
  /** These are the words after `drover`. */
  args: string[] = [];
  exitStatus = 0;
  /** This is the first signal that came. */
  stoppedBy: NodeJS.Signals | undefined;
  /** Messages go to the terminal, unless a run in the background replaces this. */
  say: (message: string) => void = (message) => this.terminal.say(message);
  /** This warning is printed if a second signal ends the command. */
  exitWarning: string | undefined;
  readonly #stop = new AbortController();

  get context(): Context {
    return { notify: (message) => this.say(message), signal: this.#stop.signal };
  }

  /** Prints `value` as JSON if `--json` was given, and otherwise `text`. */
  print(json: boolean | undefined, value: unknown, text: string): Promise<void> {
    return this.terminal.print(json ? JSON.stringify(value) : text);
  }

  /** From here on, a first signal asks the command to wind up, and a second ends it at once. */
  catchSignals(): void {
    // Node undoes what nohup arranges. A command that has no terminal has no reason to end with one.
    const hasTerminal = [0, 1, 2].some((fd) => isatty(fd));
    for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
      process.on(name, () => {
        if (name === 'SIGHUP' && (!hasTerminal || this.stoppedBy)) return;
        if (this.stoppedBy && this.exitWarning) writeSync(2, `drover: ${this.exitWarning}\n`);
        if (this.stoppedBy) process.exit(signalExitStatus(name));
        this.stoppedBy = name;
        this.#stop.abort();
      });
    }
  }
}
