/** One run's files: what its tasks are sent, what they return, and checkpoints of workers that cannot see the store. */
import { existsSync } from 'node:fs';
import { rename, rm } from 'node:fs/promises';
import { join, relative, resolve } from 'node:path';
import { type Outcome, outcomeWithout, type Ticket } from '../model/attempt.ts';
import { printable } from '../model/bytes.ts';
import { codeOf, DroverError, inputError, messageOf } from '../model/errors.ts';
import type { Input } from '../model/input.ts';
import type { Recipe, RunSpec } from '../model/run.ts';
import {
  CHECKPOINT_NAME,
  type Entry,
  fillPaths,
  isInside,
  type Parcel,
  returnPatterns,
  varies,
} from '../model/staging.ts';
import { parseDependencyIds } from '../model/tasks.ts';
import type { TemplateValues } from '../model/template.ts';
import type { Ledger } from '../store/ledger.ts';
import type { Store } from '../store/store.ts';
import type { Travelled } from '../store/travelled.ts';
import { hashOfListing, type Listed, listFiles, listSource, readChunk, withoutReturned } from './file-set.ts';
import { Arrivals } from './stage-out.ts';

/** An attempt, under the ticket that its run's store knows it by. */
export interface Shipment {
  ticket: Ticket;
  task: number;
  input: Input;
}

/** For a run whose files are not the ones that its `--file` names. */
export interface Parcels {
  common(): Promise<Listed[]>;
  own(input: Input): Promise<Listed[]>;
}

const OUT_OF_ROOM = new Set(['ENOSPC', 'EDQUOT', 'EROFS', 'EIO']);

const fillingOf = ({ task, input }: Shipment): TemplateValues => ({ task, input, slot: 0 });

export class Shipping {
  readonly arrivals: Arrivals;
  readonly #spec: RunSpec;
  readonly #recipe: Recipe;
  readonly #ledger: Ledger;
  readonly #travelled: Travelled;
  readonly #parcels: Parcels | undefined;
  readonly #listings = new Map<Ticket, Partial<Record<Parcel, Promise<Listed[]>>>>();
  /** The task that is returning each path, until the store has it. */
  readonly #claimed = new Map<string, number>();
  #common: Promise<Listed[]> | undefined;

  constructor({
    spec,
    recipe,
    store,
    ledger,
    parcels,
  }: { spec: RunSpec; recipe: Recipe; store: Store; ledger: Ledger; parcels?: Parcels }) {
    this.#parcels = parcels;
    this.#spec = spec;
    this.#recipe = recipe;
    this.#ledger = ledger;
    this.arrivals = new Arrivals(store.folder, ledger.id);
    this.#travelled = store.travelledOf(ledger.id);
  }

  /** Every part of a transfer sees the same listing. */
  list(parcel: Parcel, shipment: Shipment | undefined): Promise<Listed[]> {
    if (parcel === 'common') return (this.#common ??= this.#parcels?.common() ?? this.#listCommon());
    if (!shipment) return Promise.reject(inputError('its task is no longer wanted'));
    const listings = this.#listings.get(shipment.ticket) ?? {};
    this.#listings.set(shipment.ticket, listings);
    return (listings[parcel] ??= parcel === 'own' ? this.#listOwn(shipment) : this.#listCheckpoint(shipment));
  }

  async read(parcel: Parcel, shipment: Shipment | undefined, index: number, offset: number): Promise<Buffer> {
    const entry = (await this.list(parcel, shipment))[index];
    if (!entry) throw inputError('its files have changed');
    return readChunk(entry, offset);
  }

  /**
   * Puts the files of the first attempt to succeed in their places, and gives its outcome as that leaves it. Throws
   * if the destination can take no more, which is no fault of the task.
   */
  finish(shipment: Shipment, outcome: Outcome, entries: Entry[]): Promise<Outcome> {
    return this.#finish(shipment, outcome, entries).finally(() => {
      for (const [path, task] of this.#claimed) if (task === shipment.task) this.#claimed.delete(path);
    });
  }

  async #finish(shipment: Shipment, outcome: Outcome, entries: Entry[]): Promise<Outcome> {
    const { ticket, task } = shipment;
    if (!(await this.arrivals.isWhole(ticket, entries)))
      return outcomeWithout('part of the files that it returned was lost', true);
    let paths: string[] = [];
    try {
      if (entries.length > 0) paths = await this.#bringBack(shipment, entries);
    } catch (error) {
      if (!OUT_OF_ROOM.has(codeOf(error) ?? ''))
        return { ...outcome, result: null, error: `cannot return its files: ${messageOf(error)}` };
      throw new DroverError('OUTPUT', `cannot write the files that task ${task} returned: ${messageOf(error)}`);
    }
    this.#travelled.noteReturned(task, paths);
    return outcome;
  }

  /** The earlier checkpoint stays until the new one is whole. */
  async keepCheckpoint({ ticket, task }: Shipment, entries: Entry[]): Promise<void> {
    const stored = this.#ledger.checkpoints.prefix() + task;
    const draft = `${stored}.arriving`;
    if (!entries.every(({ path }) => isInside(path)) || !(await this.arrivals.isWhole(ticket, entries))) return;
    await rm(draft, { recursive: true, force: true });
    await this.arrivals.place(ticket, entries, draft);
    if (!existsSync(join(draft, CHECKPOINT_NAME))) return;
    if (existsSync(stored)) await rename(stored, join(draft, 'earlier'));
    await rename(join(draft, CHECKPOINT_NAME), stored);
    await rm(draft, { recursive: true, force: true });
  }

  sweep(isLive: (ticket: Ticket) => boolean): void {
    this.arrivals.sweep(isLive);
    for (const ticket of this.#listings.keys()) if (!isLive(ticket)) this.#listings.delete(ticket);
  }

  async #listCommon(): Promise<Listed[]> {
    const { staging, folder } = this.#spec;
    const listed = await listFiles(staging?.files.filter((file) => !varies(file)) ?? [], folder);
    const own = withoutReturned(listed, this.#travelled);
    if (hashOfListing(own) === staging?.hash) return own;
    if (hashOfListing(listed) !== staging?.hash)
      throw inputError('a file given with --file has changed since the run began');
    return listed;
  }

  async #listOwn(shipment: Shipment): Promise<Listed[]> {
    if (this.#parcels) return this.#parcels.own(shipment.input);
    const paths = (this.#recipe.staging?.own ?? []).flatMap((template) => fillPaths(template, fillingOf(shipment)));
    const inherited = this.#travelled.returnedByIds(this.#spec.shape.tasks ? parseDependencyIds(shipment.input) : []);
    return listFiles(
      [...paths, ...inherited.map((path) => relative(this.#spec.folder, path))],
      this.#spec.folder,
      await this.list('common', undefined),
    );
  }

  async #listCheckpoint({ task }: Shipment): Promise<Listed[]> {
    const stored = this.#ledger.checkpoints.prefix() + task;
    return existsSync(stored) ? listSource(stored, CHECKPOINT_NAME) : [];
  }

  /** Gives the paths of the files. */
  async #bringBack(shipment: Shipment, entries: Entry[]): Promise<string[]> {
    const patterns = returnPatterns(this.#recipe.staging?.returns ?? [], fillingOf(shipment));
    const stray = entries.find(({ path }) => !isInside(path) || !patterns.some((pattern) => pattern.matches(path)));
    if (stray) throw inputError(`${printable(stray.path, 200)} was not asked for`);
    const destination = this.#destinationOf(shipment);
    const paths = entries.flatMap(({ path, hash }) => (hash === null ? [] : join(destination, path)));
    for (const path of paths) {
      const other = this.#claimed.get(path) ?? this.#travelled.returnerOf(path);
      if (other === undefined || other === shipment.task) continue;
      throw inputError(
        `task ${other} has already returned ${printable(path, 200)}; give each task a place of its own, as with --return-to 'out/{#}'`,
      );
    }
    for (const path of paths) this.#claimed.set(path, shipment.task);
    await this.arrivals.place(shipment.ticket, entries, destination);
    return paths;
  }

  /** An input may choose a place under the folder that the user wrote, but not climb out of it. */
  #destinationOf(shipment: Shipment): string {
    const { folder } = this.#spec;
    const template = this.#recipe.staging?.returnTo;
    const [start] = template?.parts ?? [];
    const destination = resolve(folder, (template && fillPaths(template, fillingOf(shipment))[0]) ?? '');
    const written = typeof start === 'string' && template?.parts.length !== 1 ? start.replace(/[^/]*$/, '') : '';
    if (!template || template.parts.length === 1 || `${destination}/`.startsWith(join(resolve(folder, written), '/')))
      return destination;
    throw inputError(`its input would put them in ${printable(destination, 200)}, outside the folder of --return-to`);
  }
}
