/** A place for one task at a time. */
import { setTimeout as sleep } from 'node:timers/promises';
import { outcomeWithout, type Ticket } from '../model/attempt.ts';
import { DroverError } from '../model/errors.ts';
import type { Recipe } from '../model/run.ts';
import { shellWord } from '../model/quote.ts';
import { stepsOf, taskLineOf, timeoutOf } from '../model/tasks.ts';
import { render } from '../model/template.ts';
import { nowMs } from '../system/clock.ts';
import { clearTree } from '../system/files.ts';
import type { News } from '../wire/messages.ts';
import { Calls } from './calls.ts';
import type { Berth, Containers } from './containers.ts';
import type { HeldTask } from './context.ts';
import { Execution, type Plan } from './execution.ts';
import type { Host } from './host.ts';
import type { Outbox } from './outbox.ts';
import { type Resident, SIGNAL_LAG_MS } from './resident.ts';
import { Residents } from './residents.ts';
import { containedRoad } from './roads.ts';
import type { Variables } from './shares.ts';
import type { CommandShell, ShellStatus } from './shell.ts';
import { type Depot, Stage } from './stage.ts';

type Ending = Extract<News, { kind: 'ended' }>;
type Work<Kind> = Extract<Recipe['work'], { kind: Kind }>;

export class Slot {
  readonly number: number;
  readonly #host: Host;
  readonly #outbox: Outbox;
  readonly #depot: Depot & { containers: Containers };
  readonly #residents: Residents;
  readonly #putBack: (tasks: HeldTask[]) => void;
  #tasks: HeldTask[] = [];
  #variables: Variables | undefined;
  #resident: Resident | undefined;
  #activity: Execution | Calls | undefined;
  #withdrawn = false;
  /** The attempt whose files it is seeing to. */
  #staged: { ticket: Ticket; ending?: Ending } | undefined;
  #giveUpWaiting: (() => void) | undefined;

  /** `putBack` takes tasks that the slot was given and has not started. */
  constructor(
    number: number,
    host: Host,
    depot: Depot & { containers: Containers },
    putBack: (tasks: HeldTask[]) => void,
  ) {
    const { outbox } = depot;
    this.#depot = depot;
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
    return this.#staged ? [this.#staged.ticket] : this.#tasks.map(({ ticket }) => ticket);
  }

  /** Executes one command, or calls of one function, and reports. Rejects only if this machine can run nothing. */
  async run(tasks: HeldTask[], variables: Variables | undefined): Promise<void> {
    const [first] = tasks;
    if (!first) return;
    const { recipe, shipsCheckpoints } = first.context;
    this.#tasks = tasks;
    this.#variables = variables;
    this.#withdrawn = false;
    try {
      await (recipe.staging || shipsCheckpoints ? this.#withFiles(first) : this.#perform(first));
    } catch (error) {
      if (!(error instanceof DroverError)) throw error;
      if (error.code === 'INPUT' || (recipe.work.kind === 'command' && error.code !== 'SETUP')) {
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
    this.#giveUpWaiting?.();
    this.#activity?.stop(reason, true, graceMs, ask);
  }

  letGoOf(device: string): void {
    this.#residents.letGoOf(device);
  }

  /** Reads on, after the outbox was full. */
  resume(): void {
    this.#resident?.stdout.resume();
    this.#resident?.stderr.resume();
  }

  #perform(held: HeldTask): Promise<void> {
    const { work } = held.context.recipe;
    return work.kind === 'command' ? this.#execute(held, work) : this.#call(held, work);
  }

  async #withFiles(held: HeldTask): Promise<void> {
    const { context, ticket, task } = held;
    const stage = new Stage(this.#depot, held, {
      folder: context.recipe.staging ? this.#residents.renewFolder() : undefined,
      checkpoint: context.shipsCheckpoints && !held.share?.isCopy ? context.checkpoints + task : undefined,
    });
    try {
      await new Promise<void>((resolve, reject) => {
        this.#staged = { ticket };
        this.#giveUpWaiting = resolve;
        stage.lay().then(resolve, reject);
      });
      if (this.#withdrawn) return this.#putBack([held]);
      await this.#perform(held);
      const ending = this.#staged?.ending;
      if (!ending) return;
      const { outcome, files } = await stage.gather(ending.outcome);
      if (!context.recipe.staging && files.length === 0) return this.#outbox.add({ ...ending, outcome });
      this.#outbox.add({
        ...ending,
        outcome,
        files: files.map((entry) => ({ ...entry, path: JSON.stringify(entry.path) })),
      });
    } finally {
      this.#staged = undefined;
      this.#tasks = [];
      await stage.clear();
    }
  }

  #report(ending: Ending): void {
    if (this.#staged) this.#staged.ending = ending;
    else this.#outbox.add(ending);
  }

  #planOf({ task, input, context }: HeldTask, work: Work<'command'>, isContained: boolean): Plan {
    const { template, pipefail = true, background = 'fail' } = work;
    const line = template.shape.tasks ? taskLineOf(input) : undefined;
    const workdir = this.#residents.workdirOf(context);
    const under = context.recipe.staging?.isAside ? workdir : undefined;
    const prefix = under ? `cd ${shellWord(context.recipe.workdir)} 2>/dev/null; ` : '';
    const steps = line
      ? stepsOf(line)
      : [{ id: null, text: render(template, { input, task, slot: this.number, under }) }];
    return {
      roads: steps.map(({ text }) =>
        isContained ? containedRoad(text, prefix) : context.roads.choose(text, workdir, prefix, steps.length > 1),
      ),
      stepIds: line?.steps && steps.map(({ id }) => id),
      timeoutMs: (line && timeoutOf(line)) ?? context.recipe.timeoutMs,
      pipefail,
      background,
    };
  }

  async #execute(held: HeldTask, work: Work<'command'>): Promise<void> {
    const { ticket, context } = held;
    const wanted = context.recipe.container ?? this.#host.container;
    const berth = wanted && (context.berth ??= this.#depot.containers.berthOf(context, wanted));
    const plan = this.#planOf(held, work, berth !== undefined);
    const ready = berth
      ? this.#shellIn(berth, held, plan.pipefail)
      : this.#residents.shell(held, this.#variables, plan.roads[0]?.shell ?? 'bash', plan.pipefail);
    const shell = ready instanceof Promise ? await ready : ready;
    this.#withdrawn ||= !shell;
    if (!shell || this.#withdrawn) return this.#putBack([held]);
    this.#resident = shell;
    const stop = (reason: string): void => execution.stop(reason, true, 0);
    // A container that is stopping kills its tasks, and a moment later their shells.
    const lookFirst = async ({ status }: ShellStatus): Promise<void> => {
      if (status !== null && status <= 128) return;
      const trouble =
        (await berth?.check(status === null)) ??
        (status === null ? await sleep(SIGNAL_LAG_MS).then(() => berth?.check()) : undefined);
      if (trouble !== undefined) stop(trouble);
    };
    const execution = (this.#activity = new Execution(shell, this.#outbox, held, berth && lookFirst));
    const running = execution.run(plan, this.number);
    const outcome = await (berth ? berth.during(running, stop) : running);
    if (!outcome.interrupted) berth?.noteEnded();
    if (held.share?.isCopy) {
      outcome.checkpointed = false;
      await clearTree(shell.checkpoints + held.task);
    }
    this.#report({ kind: 'ended', ticket, slot: this.number, startedAtMs: execution.startedAtMs, outcome });
  }

  /** Undefined while the container is unfit. */
  async #shellIn(berth: Berth, held: HeldTask, pipefail: boolean): Promise<CommandShell | undefined> {
    if (berth.trouble !== undefined) return undefined;
    try {
      const starting = this.#residents.shellIn(berth.container, held, this.#variables, pipefail);
      // Fetching an image may take long, and the worker must be able to leave meanwhile.
      const shell = await new Promise<CommandShell | undefined>((resolve, reject) => {
        this.#giveUpWaiting = () => resolve(undefined);
        Promise.resolve(starting).then(resolve, reject);
      });
      berth.hasWorked ||= shell !== undefined;
      return shell;
    } catch (error) {
      const isOutage = berth.hasWorked || (await berth.container.look()) === 'paused';
      if (isOutage && (await berth.check(true)) !== undefined) return undefined;
      throw error;
    }
  }

  async #call({ context }: HeldTask, work: Work<'function'>): Promise<void> {
    const image = this.#host.container?.name;
    if (image !== undefined)
      throw new DroverError('SETUP', `functions need bash and Node in the image, which ${image} lacks`);
    const runner = await this.#residents.runner(context, this.#variables, work);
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
      report: (ending: Ending) => this.#report(ending),
      putBack: this.#putBack,
    };
    this.#resident = runner;
    await (this.#activity = new Calls(options, this.#tasks)).run();
  }
}
