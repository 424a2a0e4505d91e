/** A place for one task at a time. */
import { outcomeWithout, type Ticket } from '../model/attempt.ts';
import { DroverError } from '../model/errors.ts';
import type { Recipe } from '../model/run.ts';
import { render } from '../model/template.ts';
import { nowMs } from '../system/clock.ts';
import { Calls } from './calls.ts';
import type { HeldTask } from './context.ts';
import { Execution } from './execution.ts';
import type { Host } from './host.ts';
import type { Outbox } from './outbox.ts';
import type { Resident } from './resident.ts';
import { Residents } from './residents.ts';
import type { Shell } from './shell.ts';

type Work<Kind> = Extract<Recipe['work'], { kind: Kind }>;

export class Slot {
  readonly number: number;
  readonly #host: Host;
  readonly #outbox: Outbox;
  readonly #residents: Residents;
  readonly #putBack: (tasks: HeldTask[]) => void;
  #tasks: HeldTask[] = [];
  #resident: Resident | undefined;
  #unswept: Shell | undefined;
  #activity: Execution | Calls | undefined;
  #withdrawn = false;

  /** `putBack` takes tasks that the slot was given and has not started. */
  constructor(number: number, host: Host, outbox: Outbox, putBack: (tasks: HeldTask[]) => void) {
    this.number = number;
    this.#host = host;
    this.#outbox = outbox;
    this.#residents = new Residents(host, number);
    this.#putBack = (tasks) => {
      if (tasks.length === 0) return;
      if (this.#withdrawn) outbox.add({ kind: 'returned', tickets: tasks.map(({ ticket }) => ticket) });
      else putBack(tasks);
    };
  }

  get tickets(): Ticket[] {
    return this.#tasks.map(({ ticket }) => ticket);
  }

  /** Executes one command, or calls of one function, and reports. Rejects only if this machine can run nothing. */
  async run(tasks: HeldTask[]): Promise<void> {
    const [first] = tasks;
    if (!first) return;
    const { work } = first.context.recipe;
    this.#tasks = tasks;
    this.#withdrawn = false;
    try {
      await (work.kind === 'command' ? this.#execute(first, work) : this.#call(first, work));
    } catch (error) {
      if (!(error instanceof DroverError)) throw error;
      if (work.kind === 'command') {
        const outcome = outcomeWithout(error.message, false);
        this.#outbox.add({ kind: 'ended', ticket: first.ticket, slot: this.number, startedAtMs: nowMs(), outcome });
      } else {
        first.context.broken = true;
        this.#outbox.add({ kind: 'setupFailed', run: first.context.id, message: error.message, thrown: null });
        this.#putBack(tasks);
      }
    } finally {
      this.#activity = undefined;
      this.#tasks = [];
    }
  }

  interrupt(reason: string, graceMs?: number, ask?: NodeJS.Signals): void {
    this.#withdrawn = true;
    this.#activity?.stop(reason, true, graceMs, ask);
  }

  /** No task follows at once in the last shell. */
  rest(): void {
    if (this.#unswept?.alive) this.#unswept.sweep();
    this.#unswept = undefined;
  }

  /** Reads on, after the outbox was full. */
  resume(): void {
    this.#resident?.stdout.resume();
    this.#resident?.stderr.resume();
  }

  async #execute(held: HeldTask, { template, checkpoints }: Work<'command'>): Promise<void> {
    const { ticket, task, input, context } = held;
    const slot = this.number;
    const road = context.roads.choose(render(template, { input, task, slot }));
    const ready = this.#residents.shell(context, road.shell, checkpoints);
    const shell = ready instanceof Promise ? await ready : ready;
    if (this.#withdrawn) return this.#putBack([held]);
    if (shell !== this.#unswept) this.rest();
    this.#resident = this.#unswept = shell;
    const execution = (this.#activity = new Execution(shell, this.#outbox, held));
    const outcome = await execution.run(road, slot);
    this.#outbox.add({ kind: 'ended', ticket, slot, startedAtMs: execution.startedAtMs, outcome });
  }

  async #call({ context }: HeldTask, work: Work<'function'>): Promise<void> {
    this.rest();
    const runner = await this.#residents.runner(context, work);
    if (this.#withdrawn) return this.#putBack(this.#tasks);
    const { code, file, member, cacheBytes, setupArgs } = work;
    const load = code === null ? undefined : { path: this.#host.file(`${code}.mjs`), file, member, cacheBytes };
    const options = {
      runner,
      outbox: this.#outbox,
      slot: this.number,
      context,
      load,
      setupArgs,
      putBack: this.#putBack,
    };
    this.#resident = runner;
    await (this.#activity = new Calls(options, this.#tasks)).run();
  }
}
