/**
 * Single calls with the same function and options share one run, whose input stays open for a while. A call then costs
 * no more than a task of a map, and a thousand at once are scheduled as well as one map is.
 */
import { statSync } from 'node:fs';
import { SECOND_MS } from '../model/units.ts';
import { fileVersion } from '../system/file-tree.ts';
import { unlessMissing } from '../system/files.ts';
import type { EncodedInput } from './input-reader.ts';
import { type MapContext, Mapping } from './mapping.ts';
import type { ScriptRequest } from './options.ts';

const IDLE_MS = 5 * SECOND_MS;
/** Each of these options is about a run as a whole, so a call that has one needs a run of its own. */
const WHOLE_RUN_OPTIONS = 'name key shuffle file return halt deadline reduce out output joblog results onEnd'.split(
  ' ',
);

interface Waiter {
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

interface SharedRun {
  mapping: Mapping;
  waiters: Map<number, Waiter>;
  idle: NodeJS.Timeout;
}

/** A command needs a run of its own too, since its placeholders take their meaning from the first input. */
export function canShareRun({ request, signal, onProgress, ordersTasks }: ScriptRequest): boolean {
  const { options } = request;
  if (!request.function || signal || onProgress || ordersTasks || options.workdir?.own) return false;
  return !WHOLE_RUN_OPTIONS.some((key) => key in options);
}

export class SharedCalls {
  readonly #context: MapContext;
  readonly #runs = new Map<string, SharedRun>();

  constructor(context: MapContext) {
    this.#context = context;
  }

  call(script: ScriptRequest, input: EncodedInput): Promise<unknown> {
    const { options, folder, environment, function: prepared } = script.request;
    const archive = options.pythonEnv && unlessMissing(() => fileVersion(statSync(options.pythonEnv ?? '')));
    const key = JSON.stringify([options, folder, environment, archive, prepared?.spec, prepared?.code?.id]);
    const { mapping, waiters, idle } = this.#runs.get(key) ?? this.#open(key, script);
    idle.refresh();
    const index = mapping.reader.add(input, (original) => script.readTaskOptions?.(original, 0) ?? null);
    return new Promise((resolve, reject) => waiters.set(index, { resolve, reject }));
  }

  #open(key: string, script: ScriptRequest): SharedRun {
    const mapping = new Mapping(this.#context, script);
    const waiters = new Map<number, Waiter>();
    const retire = (): void => {
      if (this.#runs.get(key) === run) this.#runs.delete(key);
      mapping.reader.supplied.end();
    };
    const run = { mapping, waiters, idle: setTimeout(retire, IDLE_MS).unref() };
    this.#runs.set(key, run);
    const answer = async (): Promise<void> => {
      for await (const page of mapping.pages(false)) {
        for (const { index, value, error } of page) {
          if (error) waiters.get(index)?.reject(error());
          else waiters.get(index)?.resolve(value);
          waiters.delete(index);
        }
      }
    };
    answer().catch((error: unknown) => {
      retire();
      for (const waiter of waiters.values()) waiter.reject(error);
    });
    return run;
  }
}
