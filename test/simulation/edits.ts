// What the user changes between two commands, and what each execution saw of it. This never looks at Drover's stamps.
import { isDeepStrictEqual } from 'node:util';
import { fs } from './stand-ins/disk.ts';
import { world } from './world.ts';

const dataFile = (id) => `/work/data/${id}`;

export class Edits {
  /** The task file has changed, so only `drover run` will do. */
  needsInput = false;
  /** For each task, how many changes there have been that allow it to succeed once more. */
  #excuses = new Map();
  #earlierLines = [];
  #seen = new Map();
  #count = 0;
  #run;

  constructor(run) {
    this.#run = run;
    this.taskFile = `/work/${run.name}.jsonl`;
    for (const id of run.tasks.keys()) fs.writeFileSync(dataFile(id), '0');
    this.#writeTasks();
  }

  /** Makes one change, and gives the ids of the tasks that may run again for it. For `redo`, the first is to be chosen. */
  make(kind) {
    const { random } = world;
    const { name, tasks, store } = this.#run;
    const task = random.pick([...tasks.values()].filter(({ isAdded }) => !isAdded || kind === 'editedInput'));
    const { line } = task;
    const number = Number(line.id.split('-')[1]);
    const isUnderWay =
      store.select('SELECT 1 FROM assignments JOIN tasks USING (run, task) WHERE id = ?', line.id).length > 0;
    this.#count++;
    // A change to a file that was not declared, made while its task runs, is taken for the task's own work.
    if (kind === 'editedInput' && !line.in && isUnderWay) return [];
    if (kind === 'deletedOutput' && (isUnderWay || !fs.existsSync(`/work/out/${line.id}`))) return [];
    if (kind === 'addedParent' && number === 1) return [];
    if (kind === 'editedInput') fs.writeFileSync(dataFile(line.id), String(this.#count));
    if (kind === 'deletedOutput') fs.unlinkSync(`/work/out/${line.id}`);
    if (kind === 'changedCommand') task.line = { ...line, command: [...line.command, 'more'] };
    if (kind === 'addedParent')
      task.line = { ...line, after: [...new Set([...(line.after ?? []), `${name}-${random.whole(1, number - 1)}`])] };
    if (task.line !== line) {
      this.#earlierLines.push(line);
      this.needsInput = true;
      this.#writeTasks();
    }
    world.count(kind);
    world.note(`the user's change: ${kind} ${line.id}`);
    return this.excuseWithDownstream([line.id]);
  }

  /** Lets these tasks, and all that come after them, succeed once more. It gives the ids of both. */
  excuseWithDownstream(ids) {
    const touched = new Set(ids);
    for (const [id, other] of this.#run.tasks)
      if (other.line.after?.some((parent) => touched.has(parent))) touched.add(id);
    for (const id of touched) this.#excuses.set(id, this.countExcuses(id) + 1);
    return [...touched];
  }

  countExcuses(id) {
    return this.#excuses.get(id) ?? 0;
  }

  wasEverListed(line) {
    return [this.#run.tasks.get(line.id).line, ...this.#earlierLines].some((other) => isDeepStrictEqual(line, other));
  }

  /** `executionOf` gives the execution by which a task is done. */
  noteExecution(execution, line, executionOf) {
    this.#seen.set(execution, this.#buildView(line, executionOf));
  }

  /** Whether an execution saw its data, its command and the results of the tasks before it as they now are. */
  isUpToDate(execution, id, executionOf) {
    return isDeepStrictEqual(this.#seen.get(execution), this.#buildView(this.#run.tasks.get(id).line, executionOf));
  }

  #buildView(line, executionOf) {
    return { line, data: fs.readFileSync(dataFile(line.id), 'utf8'), parents: line.after?.map(executionOf) };
  }

  #writeTasks() {
    const lines = [...this.#run.tasks.values()].flatMap(({ line, isAdded }) => (isAdded ? [] : JSON.stringify(line)));
    fs.writeFileSync(this.taskFile, lines.join('\n'));
  }
}
