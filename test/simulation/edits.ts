// What the user changes between two commands, and what each attempt saw of it. This never looks at Drover's stamps.
import { isDeepStrictEqual } from 'node:util';
import { fs } from './stand-ins/disk.ts';
import { select } from './stand-ins/libsql.ts';
import { world } from './world.ts';

const dataOf = (id) => `/work/data/${id}`;
const isUnderWay = (id) =>
  select('SELECT 1 FROM assignments JOIN tasks USING (run, task) WHERE run = 1 AND id = ?', id).length > 0;

export class Edits {
  /** The task file has changed, so only `drover run` will do. */
  needsInput = false;
  /** For each task, how many changes there have been that allow it to succeed once more. */
  #excuses = new Map();
  #earlierLines = [];
  #seen = new Map();
  #count = 0;

  constructor() {
    fs.mkdirSync('/work/data');
    for (const id of world.scenario.parts.keys()) fs.writeFileSync(dataOf(id), '0');
    this.#writeTasks();
  }

  get areLeft() {
    return this.#count < world.scenario.edits;
  }

  /** Makes one change, and gives the ids of the tasks that may run again for it. For `redo`, the first is to be chosen. */
  make(kind) {
    const { random, scenario } = world;
    const part = random.pick([...scenario.parts.values()]);
    const { line } = part;
    const number = Number(line.id.slice(1));
    this.#count++;
    // A change to a file that was not declared, made while its task runs, is taken for the task's own work.
    if (kind === 'editedInput' && !line.in && isUnderWay(line.id)) return [];
    if (kind === 'deletedOutput' && (isUnderWay(line.id) || !fs.existsSync(`/work/out/${line.id}`))) return [];
    if (kind === 'addedParent' && number === 1) return [];
    if (kind === 'editedInput') fs.writeFileSync(dataOf(line.id), String(this.#count));
    if (kind === 'deletedOutput') fs.unlinkSync(`/work/out/${line.id}`);
    if (kind === 'changedCommand') part.line = { ...line, command: [...line.command, 'more'] };
    if (kind === 'addedParent')
      part.line = { ...line, after: [...new Set([...(line.after ?? []), `t${random.whole(1, number - 1)}`])] };
    if (part.line !== line) {
      this.#earlierLines.push(line);
      this.needsInput = true;
      this.#writeTasks();
    }
    world.count(kind);
    world.note(`the user's change: ${kind} ${line.id}`);
    const touched = new Set([line.id]);
    for (const [id, other] of scenario.parts)
      if (other.line.after?.some((parent) => touched.has(parent))) touched.add(id);
    for (const id of touched) this.#excuses.set(id, this.excusesOf(id) + 1);
    return [...touched];
  }

  excusesOf(id) {
    return this.#excuses.get(id) ?? 0;
  }

  wasEverListed(line) {
    return [world.scenario.parts.get(line.id).line, ...this.#earlierLines].some((other) =>
      isDeepStrictEqual(line, other),
    );
  }

  /** `attemptIdOf` gives the attempt by which a task is done. */
  noteAttempt(attemptId, line, attemptIdOf) {
    this.#seen.set(attemptId, this.#viewOf(line, attemptIdOf));
  }

  /** Whether an attempt saw its data, its command and the results of the tasks before it as they now are. */
  isUpToDate(attemptId, id, attemptIdOf) {
    return isDeepStrictEqual(this.#seen.get(attemptId), this.#viewOf(world.scenario.parts.get(id).line, attemptIdOf));
  }

  #viewOf(line, attemptIdOf) {
    return { line, data: fs.readFileSync(dataOf(line.id), 'utf8'), parents: line.after?.map(attemptIdOf) };
  }

  #writeTasks() {
    const lines = [...world.scenario.parts.values()].map(({ line }) => JSON.stringify(line));
    fs.writeFileSync('/work/tasks.jsonl', lines.join('\n'));
  }
}
