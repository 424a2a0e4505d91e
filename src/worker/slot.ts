/** A place for one task at a time, and the resident shells behind it. */
import { existsSync } from 'node:fs';
import { hostname } from 'node:os';
import { outcomeWithout, type Ticket } from '../model/attempt.ts';
import { DroverError, messageOf } from '../model/errors.ts';
import { PILOT_MARK } from '../model/pilot.ts';
import type { Recipe } from '../model/run.ts';
import { render } from '../model/template.ts';
import { nowMs } from '../system/clock.ts';
import type { Assigned } from '../wire/messages.ts';
import { Execution } from './execution.ts';
import type { Host } from './host.ts';
import type { Outbox } from './outbox.ts';
import type { Roads, ShellKind } from './roads.ts';
import { Shell } from './shell.ts';

export interface RunContext {
  recipe: Recipe;
  env: NodeJS.ProcessEnv;
  roads: Roads;
}

export interface HeldTask extends Assigned {
  context: RunContext;
}

export class Slot {
  readonly #number: number;
  readonly #host: Host;
  readonly #outbox: Outbox;
  readonly #marks: string[];
  readonly #shells = new Map<ShellKind, Shell>();
  #context: RunContext | undefined;
  #lastShell: Shell | undefined;
  #execution: Execution | undefined;
  #talkative = false;
  #withdrawn = false;
  ticket: Ticket | undefined;

  constructor(number: number, host: Host, outbox: Outbox) {
    this.#number = number;
    this.#host = host;
    this.#outbox = outbox;
    this.#marks = [`${PILOT_MARK}=${host.mark}`, `DROVER_SLOT=${number}`];
  }

  /** Executes a task and reports it. Rejects only if this machine cannot run tasks at all. */
  async run(held: HeldTask): Promise<void> {
    const { ticket, task, attempt, input, context } = held;
    const slot = this.#number;
    const outbox = this.#outbox;
    this.ticket = ticket;
    this.#withdrawn = false;
    try {
      const road = context.roads.choose(render(context.recipe.template, { input, task, slot }));
      const shell = this.#readyShell(road.shell, context) ?? (await this.#startShell(road.shell, context));
      if (this.#withdrawn) return outbox.add({ kind: 'returned', tickets: [ticket] });
      if (shell !== this.#lastShell) this.rest();
      this.#lastShell = shell;
      const execution = new Execution({
        shell,
        family: { leaders: [shell.pid], marks: this.#marks },
        outbox,
        recipe: context.recipe,
        ticket,
        slot,
        talkative: this.#talkative,
      });
      this.#execution = execution;
      const outcome = await execution.run(road, task, attempt);
      this.#talkative = execution.talkative;
      if (execution.killed) this.#closeShells();
      outbox.add({ kind: 'ended', ticket, slot, startedAtMs: execution.startedAtMs, outcome });
    } catch (error) {
      if (!(error instanceof DroverError)) throw error;
      outbox.add({ kind: 'ended', ticket, slot, startedAtMs: nowMs(), outcome: outcomeWithout(error.message, false) });
    } finally {
      this.#execution = undefined;
      this.ticket = undefined;
    }
  }

  interrupt(reason: string, graceMs?: number, ask?: NodeJS.Signals): void {
    this.#withdrawn = true;
    this.#execution?.stop(reason, true, graceMs, ask);
  }

  /** No task follows at once in the last shell. */
  rest(): void {
    this.#lastShell?.sweep();
    this.#lastShell = undefined;
  }

  /** Reads on, after the outbox was full. */
  resume(): void {
    this.#lastShell?.stdout.resume();
    this.#lastShell?.stderr.resume();
  }

  #readyShell(kind: ShellKind, context: RunContext): Shell | undefined {
    const shell = this.#shells.get(kind);
    if (context === this.#context && shell?.alive !== false) return shell;
    this.#closeShells();
    this.#context = context;
    return undefined;
  }

  async #startShell(kind: ShellKind, { recipe: { workdir }, env }: RunContext): Promise<Shell> {
    if (!existsSync(workdir)) throw new DroverError('SITE', `the folder ${workdir} does not exist on ${hostname()}`);
    try {
      const shell = await Shell.start({
        kind,
        program: this.#host.shells[kind] ?? kind,
        workdir,
        env: { ...env, DROVER_SLOT: String(this.#number) },
        scratch: this.#host.scratch,
      });
      this.#shells.set(kind, shell);
      this.#host.watch(shell.pid);
      return shell;
    } catch (error) {
      throw new DroverError('SITE', `cannot start a shell in ${workdir} on ${hostname()}: ${messageOf(error)}`);
    }
  }

  #closeShells(): void {
    for (const shell of this.#shells.values()) {
      shell.close();
      this.#host.unwatch(shell.pid);
    }
    this.#shells.clear();
    this.#lastShell = undefined;
  }
}
