/** The library's types import nothing of Drover's insides, so that they can stay as they are. */

/** A duration is text such as `'90s'`, `'1h30m'` or `'01:30:00'`, or a number of seconds. */
export type Duration = string | number;

/** A site is named by its type, as `'ssh:HOST,HOST'`, or by its table in drover.toml. */
export type Site = 'local' | 'slurm' | 'htcondor' | 'pbs' | 'torque' | 'lsf' | 'sge' | 'allocation' | (string & {});

export interface PoolOptions {
  /** A pool's name gives every map a name of its own, so that all of them continue when the script is run again. */
  name?: string;
  /** This file is read in place of `./drover.toml`. */
  config?: string;
  /** This function gets Drover's notices, such as why pilots wait. By default they go to stderr. */
  onNotice?: (message: string) => void;
  on?: Site | readonly Site[];
  workers?: number;
  /** Each worker runs this many tasks at once: a number, or `'200%'`, `'+2'` or `'-1'` of its CPUs. */
  slots?: number | string;
  walltime?: Duration;
  /** A task's `signal` fires this long before the walltime. */
  grace?: Duration;
  queue?: string;
  account?: string;
  submitArg?: string | readonly string[];
  submitFile?: string;
  submitHost?: string;
  setup?: string;
  nodes?: number;
  launcher?: string;
  /** All the pool's workers have these counts between them, as of licences. */
  sharedResource?: Record<string, number>;
  node?: string;
  sendNode?: boolean;
  sshArg?: string | readonly string[];
  /** Several fallback sites make a chain. */
  fallback?: Site | readonly Site[];
  fallbackAfter?: Duration;
  tasksPerWorker?: number;
  connect?: 'tcp' | 'attach' | `redis://${string}` | `rediss://${string}`;
  scriptBy?: 'stdin' | 'path';
  parallelEnvironment?: string;
  idleTimeout?: Duration;
  orphanTimeout?: Duration;
  heartbeatTimeout?: Duration;
  bind?: string;
  advertise?: string | readonly string[];
  port?: number | string;
}

export type ConnectOptions = Pick<PoolOptions, 'name' | 'config' | 'onNotice'>;

/** A cache is bounded in size, and drops what was used longest ago. Keys are compared as a Map's are. */
export interface Cache {
  readonly size: number;
  has(key: unknown): boolean;
  // oxlint-disable-next-line typescript/no-unnecessary-type-parameters -- It names what the caller put in.
  get<Value = unknown>(key: unknown): Value | undefined;
  /** `bytes` replaces the estimate of the value's size. */
  set(key: unknown, value: unknown, bytes?: number): this;
  /** Gives the cached value, or else computes one and caches it. */
  remember<Value>(key: unknown, compute: () => Value | Promise<Value>): Promise<Value>;
  delete(key: unknown): boolean;
  clear(): void;
  keys(): unknown[];
}

declare const suspension: unique symbol;

/** `suspend` gives a suspension, which the function must return. */
export interface Suspension {
  readonly [suspension]: true;
}

export interface TaskContext<State = undefined, Progress = unknown> {
  /** The state is what `setup` returned. */
  readonly state: State;
  /** The cache belongs to the runner, and outlives runs and code edits. */
  readonly cache: Cache;
  readonly worker: string;
  readonly slot: number;
  readonly run: string;
  readonly task: number;
  readonly attempt: number;
  /** The signal fires before the walltime, on a timeout and on cancellation. After that, no result counts. */
  readonly signal: AbortSignal;
  /** This is the last checkpoint of an earlier attempt. */
  readonly resumed: Progress | undefined;
  /** Resolves once the checkpoint is stored. */
  readonly checkpoint: (progress: Progress) => Promise<void>;
  /** Returning this stores a checkpoint, and hands the task back to the front of the queue. */
  readonly suspend: (progress: Progress) => Suspension;
}

/** A task's caller gets this when its function returns `Returned`. */
export type ResultOf<Returned> = Exclude<Awaited<Returned>, Suspension>;

export interface TaskDefinition<Input, Returned, Args, State, Progress> {
  /** `setup` runs once in each runner. */
  setup?: (args: Args) => State | Promise<State>;
  run: (input: Input, context: TaskContext<State, Progress>) => Returned;
}

declare const signature: unique symbol;

/** `defineTask` gives a task of this type. */
export interface Task<Input, Result, Args = undefined> {
  readonly module: string;
  readonly [signature]: (input: Input, args: Args) => Result;
}

/** A reference names a function by its file, which may be Python. It suits an application that is itself bundled. */
export interface TaskReference {
  module: string | URL;
  export?: string;
}

/** `shell` gives a task of this type. */
export interface ShellTask {
  readonly command: string;
}

export type InlineTask<Input, Returned> = (input: Input, context: TaskContext) => Returned;

export type Inputs<Input> = Iterable<Input> | AsyncIterable<Input>;

export interface MapProgress {
  /** The total is an array's length, or else the number of inputs read so far. */
  total: number;
  done: number;
  failed: number;
  skipped: number;
  cancelled: number;
  running: number;
  /** This says why nothing runs, if nothing does. */
  waitingFor: string | null;
}

export interface WorkOptions {
  /** Tasks run in this folder. In a map it may have placeholders. */
  workdir?: string;
  /** With `false`, only the last stage of a command's pipeline decides whether it failed. */
  pipefail?: boolean;
  /** This decides the fate of processes that a command leaves running. `'fail'`, the default, gives them 10 seconds. */
  background?: 'fail' | 'wait' | 'kill';
  /** A task may leave files in its scratch folder although `return` brings none of them back. */
  discardFiles?: boolean;
  /** Commands run in a container of this image, which has the working folder. */
  container?: string;
  /** Commands run in this container, which is already running. */
  execIn?: string;
  /** The runtime is `docker`, `podman`, `apptainer` or a path. By default it is the first that a worker has. */
  containerRuntime?: string;
  containerArg?: string | readonly string[];
  /** This interpreter runs a Python function. */
  python?: string;
  /** Each worker is sent this conda-pack archive, unpacks it once, and runs a Python function in it. */
  pythonEnv?: string;
  /** Each runner's cache holds at most this much, in bytes or as `'2G'`. */
  cacheSize?: number | string;
}

/** A per-task option is one value for every task, or a function that gives each task its own or none. */
export type PerTask<Input, Value> = Value | ((input: Input, index: number) => Value | null | undefined);

/** A size is text such as `'4G'`, or a number of bytes. */
export type Size = string | number;

/** `undefined` passes on the script's own value. */
export type Variables = Record<string, string | undefined>;

export interface MapOptions<Input> extends WorkOptions {
  env?: PerTask<Input, Variables>;
  cpus?: PerTask<Input, number>;
  /** A list of sizes gives a task more memory on each retry, and `'auto'` learns the size from finished tasks. */
  memory?: PerTask<Input, Size | readonly Size[]>;
  /** A task has a whole number of GPUs to itself, or shares one with others if it asks for a fraction. */
  gpus?: PerTask<Input, number>;
  /** A task needs these counts of named resources, which `sharedResource` or a site's `resources` provide. */
  resource?: PerTask<Input, Record<string, number>>;
  /** An MPI task has this many ranks, each with `cpus`, and starts `mpirun` or `srun` itself. */
  ranks?: PerTask<Input, number>;
  /** Each task is bound to CPUs of its own. */
  pin?: boolean;
  /** A higher priority goes first. A number ranks the map within its pool, and a function ranks the map's tasks. */
  priority?: PerTask<Input, number>;
  /** Only this one of the pool's sites may run the task. */
  site?: PerTask<Input, string>;
  /** `after` knows a task by its id, which by default is its index. */
  id?: (input: Input, index: number) => string | number;
  /** These tasks must be done before this one. If one fails, this one is skipped. */
  after?: (input: Input, index: number) => string | number | readonly (string | number)[] | null | undefined;
  /** Idle slots repeat the slowest tasks, and the first success wins. */
  speculate?: boolean;
  /** This shell command runs once when the map ends, with its summary on stdin. */
  onEnd?: string;
  /** Use as few pilots as will finish in this time. `estimate` is one task's, until some have been measured. */
  deadline?: Duration;
  estimate?: Duration;
  /**
   * This command, with `{inputs}` and `{output}`, merges the returned files, or else the results, into `reduceTo`.
   * `'FILE:FUNCTION'` names a function that combines two results into one.
   */
  reduce?: string;
  reduceTo?: string;
  /** A merge that is larger than this is split into parts. */
  maxSize?: Size;
  timeout?: PerTask<Input, Duration>;
  retries?: PerTask<Input, number>;
  retryDelay?: Duration;
  /** Any two tasks start at least this far apart, whichever workers run them. */
  delay?: Duration;
  /** The rule for halting is written as on the command line: `'now,fail=1'` or `'soon,fail=10%'`. */
  halt?: string;
  /** The run is kept under this name, and a later map of that name continues it. */
  name?: string;
  /** A later map matches its inputs to the stored tasks by this, such as `'{sample}'`, and not by all that they hold. */
  key?: string;
  /** The tasks run in random order. All inputs are then read first. */
  shuffle?: boolean;
  /** In a named run, a finished task runs again if one of these has changed. A string takes placeholders. */
  in?: PerTask<Input, string | readonly string[]>;
  /** A task that does not make these fails. In a named run, it runs again if one is gone. */
  out?: PerTask<Input, string | readonly string[]>;
  /** A named run repeats the finished tasks whose function, program, files or variables have changed. */
  update?: boolean;
  /** A named run keeps results that are out of date, and marks their records. */
  keepDone?: boolean;
  /** A named run starts over. Its earlier results are erased once a task has succeeded. */
  restart?: boolean;
  signal?: AbortSignal;
  onProgress?: (progress: MapProgress) => void;
  /** Inputs with the same key go to the runner that had it last, if it is free soon enough. */
  affinity?: (input: Input, index: number) => string | number | null | undefined;
  /** Only this worker may run the tasks. */
  worker?: string;
  /** These files or folders are sent to a scratch folder, where the task then runs. They may have placeholders. */
  file?: string | readonly string[];
  /** The files that match these globs are brought back from the scratch folder. */
  return?: string | readonly string[];
  returnTo?: string;
  /** This file gets what `drover run` would print, in the form that the next four options give. */
  output?: string;
  format?: 'text' | 'jsonl' | 'csv';
  columns?: string | readonly string[];
  keepOrder?: boolean;
  tag?: boolean;
  /** GNU parallel's job log is written to this file. */
  joblog?: string;
  /** This folder gets a folder for each task. */
  results?: string;
}

export interface BroadcastOptions extends WorkOptions {
  env?: Variables;
  /** `worker` runs it once on each worker, beside its tasks. `runner` runs it in each slot, between tasks. */
  scope?: 'worker' | 'runner';
  /** After this long, a worker counts as not having answered. The default is 30 s. */
  timeout?: Duration;
}

declare const held: unique symbol;

/** `put` gives a handle. In an input or in `setupArgs`, it arrives as its value. */
export interface Handle<Value> extends Disposable {
  readonly [held]: Value;
}

/** No handle is looked for inside a value of one of these types. */
type Leaf = ArrayBufferView | ArrayBufferLike | Date | RegExp | Error | ((...args: never[]) => unknown);

/** A type is searched for handles to this depth, so that one which holds itself has an end. */
type Deeper = [1, 2, 3, 4, 5, 6];

/** This is `true` if the type has a handle anywhere in it, and else `never`. */
type HasHandle<Given, Depth extends number = 0> = unknown extends Given
  ? never
  : Given extends Handle<unknown>
    ? true
    : Given extends Leaf
      ? never
      : Depth extends 6
        ? never
        : Given extends ReadonlyMap<unknown, infer Member> | ReadonlySet<infer Member> | readonly (infer Member)[]
          ? HasHandle<Member, Deeper[Depth]>
          : Given extends object
            ? { [Key in keyof Given]-?: HasHandle<Given[Key], Deeper[Depth]> }[keyof Given]
            : never;

/** A function gets this when its input is `Given`: each handle has become its value. */
export type Arrived<Given> = [HasHandle<Given>] extends [never]
  ? Given
  : Given extends Handle<infer Value>
    ? Value
    : Given extends ReadonlyMap<infer Key, infer Member>
      ? Map<Key, Arrived<Member>>
      : Given extends ReadonlySet<infer Member>
        ? Set<Arrived<Member>>
        : Given extends Leaf
          ? Given
          : { [Key in keyof Given]: Arrived<Given[Key]> };

/** A value, or any part of it, may be given as a handle. */
export type WithHandles<Value> =
  | Value
  | Handle<Value>
  | (Value extends Leaf
      ? never
      : Value extends ReadonlyMap<infer Key, infer Member>
        ? Map<Key, WithHandles<Member>>
        : Value extends ReadonlySet<infer Member>
          ? Set<WithHandles<Member>>
          : Value extends object
            ? { [Key in keyof Value]: WithHandles<Value[Key]> }
            : never);

/** An overload whose input has this type is passed over unless the input has a handle. */
type IfHasHandle<Input> = [HasHandle<Input>] extends [never] ? never : unknown;

type TaskOfHandles<Input, Returned, Args> = InlineTask<Arrived<Input>, Returned> | Task<Arrived<Input>, Returned, Args>;

/** The options are required if the task's `setup` needs an argument. */
export type WithArgs<Options, Args> = undefined extends Args
  ? [options?: Options & { setupArgs?: WithHandles<Args> }]
  : [options: Options & { setupArgs: WithHandles<Args> }];

interface RecordFields<Input> {
  run: string;
  task: number;
  input: Input;
  exitCode: number | null;
  signal: string | null;
  stdout: string;
  stderr: string;
  /** A stream is also given in base64 if it is not UTF-8. */
  stdoutBase64?: string;
  stderrBase64?: string;
  /** A result that was kept across a change says here what changed. */
  outdated?: string;
  attempts: number;
  worker: string | null;
  site: string | null;
  startedAt: string | null;
  seconds: number | null;
  cpuSeconds: number | null;
  readBytes: number | null;
  writeBytes: number | null;
  /** This is null if the task was too short to measure. */
  peakMemoryBytes: number | null;
}

export type TaskRecord<Input = unknown, Result = unknown> = RecordFields<Input> &
  (
    | { state: 'done'; result: Result; error: null }
    | { state: 'failed' | 'cancelled' | 'skipped'; result: null; error: string | null }
  );

/** `slot` is there if the scope is `runner`. */
export type BroadcastAnswer<Result> = { worker: string; slot?: number } & (
  | { result: Result; error?: undefined }
  | { result?: undefined; error: string }
);

export interface WorkerInfo {
  id: string;
  host: string;
  pid: number;
  site: string;
  pilot: string;
  /** The site knows the pilot by this id. */
  job: string | null;
  state: 'idle' | 'busy' | 'draining' | 'disconnected';
  slots: number;
  /** The worker's batch job, or else its machine, lets it use this much. */
  granted: { cpus: number; memoryBytes: number; gpus: number };
  running: number;
  /** CPU time and memory cover the worker and all its processes. They are null if it did not answer. */
  cpuSeconds: number | null;
  memoryBytes: number | null;
  totals: { done: number; failed: number; seconds: number; readBytes: number; writeBytes: number };
}

type Element<Value> = Value extends readonly (infer Member)[] ? Member : Value;

export interface Pool extends AsyncDisposable {
  /** Gives the results in input order. It rejects with a `TaskError` at the first failure, and cancels the rest. */
  map<Input, Returned, Args = undefined>(
    task: TaskOfHandles<NoInfer<Input>, Returned, Args>,
    inputs: Inputs<Input> & IfHasHandle<Input>,
    ...options: WithArgs<MapOptions<Input>, NoInfer<Args>>
  ): Promise<ResultOf<Returned>[]>;
  map<Input, Returned>(
    task: InlineTask<Input, Returned>,
    inputs: Inputs<Input>,
    options?: MapOptions<Input>,
  ): Promise<ResultOf<Returned>[]>;
  map<Input, Result, Args>(
    task: Task<Input, Result, Args>,
    inputs: Inputs<NoInfer<Input>>,
    ...options: WithArgs<MapOptions<Input>, NoInfer<Args>>
  ): Promise<Result[]>;
  map<Input>(task: ShellTask, inputs: Inputs<Input>, options?: MapOptions<Input>): Promise<TaskRecord<Input, null>[]>;
  map<Input, Result = unknown>(
    task: Untyped,
    inputs: Inputs<Input>,
    ...options: WithArgs<MapOptions<Input>, unknown>
  ): Promise<Result[]>;

  /** Works as `map` does, and joins results that are arrays into one. */
  flatMap<Input, Returned, Args = undefined>(
    task: TaskOfHandles<NoInfer<Input>, Returned, Args>,
    inputs: Inputs<Input> & IfHasHandle<Input>,
    ...options: WithArgs<MapOptions<Input>, NoInfer<Args>>
  ): Promise<Element<ResultOf<Returned>>[]>;
  flatMap<Input, Returned>(
    task: InlineTask<Input, Returned>,
    inputs: Inputs<Input>,
    options?: MapOptions<Input>,
  ): Promise<Element<ResultOf<Returned>>[]>;
  flatMap<Input, Result, Args>(
    task: Task<Input, Result, Args>,
    inputs: Inputs<NoInfer<Input>>,
    ...options: WithArgs<MapOptions<Input>, NoInfer<Args>>
  ): Promise<Element<Result>[]>;
  flatMap<Input, Result = unknown>(
    task: Untyped,
    inputs: Inputs<Input>,
    ...options: WithArgs<MapOptions<Input>, unknown>
  ): Promise<Result[]>;

  /** Yields a record for each task as it ends, failures too. Leaving the loop early cancels the rest. */
  stream<Input, Returned, Args = undefined>(
    task: TaskOfHandles<NoInfer<Input>, Returned, Args>,
    inputs: Inputs<Input> & IfHasHandle<Input>,
    ...options: WithArgs<MapOptions<Input>, NoInfer<Args>>
  ): AsyncGenerator<TaskRecord<Input, ResultOf<Returned>>, void>;
  stream<Input, Returned>(
    task: InlineTask<Input, Returned>,
    inputs: Inputs<Input>,
    options?: MapOptions<Input>,
  ): AsyncGenerator<TaskRecord<Input, ResultOf<Returned>>, void>;
  stream<Input, Result, Args>(
    task: Task<Input, Result, Args>,
    inputs: Inputs<NoInfer<Input>>,
    ...options: WithArgs<MapOptions<Input>, NoInfer<Args>>
  ): AsyncGenerator<TaskRecord<Input, Result>, void>;
  stream<Input>(
    task: ShellTask,
    inputs: Inputs<Input>,
    options?: MapOptions<Input>,
  ): AsyncGenerator<TaskRecord<Input, null>, void>;
  stream<Input, Result = unknown>(
    task: Untyped,
    inputs: Inputs<Input>,
    ...options: WithArgs<MapOptions<Input>, unknown>
  ): AsyncGenerator<TaskRecord<Input, Result>, void>;

  /** Runs one task. */
  call<Returned>(task: InlineTask<undefined, Returned>): Promise<ResultOf<Returned>>;
  call<Input, Returned, Args = undefined>(
    task: TaskOfHandles<NoInfer<Input>, Returned, Args>,
    input: Input & IfHasHandle<Input>,
    ...options: WithArgs<MapOptions<Input>, NoInfer<Args>>
  ): Promise<ResultOf<Returned>>;
  call<Input, Returned>(
    task: InlineTask<Input, Returned>,
    input: Input,
    options?: MapOptions<Input>,
  ): Promise<ResultOf<Returned>>;
  call<Input, Result, Args>(
    task: Task<Input, Result, Args>,
    input: NoInfer<Input>,
    ...options: WithArgs<MapOptions<Input>, NoInfer<Args>>
  ): Promise<Result>;
  call<Input>(task: ShellTask, input: Input, options?: MapOptions<Input>): Promise<TaskRecord<Input, null>>;
  call<Input, Result = unknown>(
    task: Untyped,
    input: Input,
    ...options: WithArgs<MapOptions<Input>, unknown>
  ): Promise<Result>;

  /** Runs a task on every worker that there is now, busy or not. Its input is null; a command's result is its stdout. */
  broadcast<Returned>(
    task: InlineTask<null, Returned>,
    options?: BroadcastOptions,
  ): Promise<BroadcastAnswer<ResultOf<Returned>>[]>;
  broadcast<Result, Args>(
    task: Task<null, Result, Args>,
    ...options: WithArgs<BroadcastOptions, NoInfer<Args>>
  ): Promise<BroadcastAnswer<Result>[]>;
  broadcast(task: ShellTask, options?: BroadcastOptions): Promise<BroadcastAnswer<string>[]>;
  broadcast<Result = unknown>(
    task: Untyped,
    ...options: WithArgs<BroadcastOptions, unknown>
  ): Promise<BroadcastAnswer<Result>[]>;

  /**
   * Stores a value as it is now, to be sent once to each worker and decoded once in each runner. Calls in one runner
   * share that copy, and should not change it.
   */
  put<Value>(value: Value): Handle<Value>;

  workers(): Promise<WorkerInfo[]>;
  /** Resolves once the worker has finished the tasks that it had started, and has gone. */
  drain(worker: string | { id: string }): Promise<void>;
  /** Changes the pool's sites or its size. No running task is stopped for that. */
  set(options: PoolSettings): Promise<void>;
  /** Lets the running tasks finish, and starts no more until `resume`. */
  pause(): Promise<void>;
  resume(): Promise<void>;
  /** Stops what still runs, and ends the pilots. It may be called twice. */
  close(): Promise<void>;
}

export type PoolSettings = Omit<PoolOptions, 'name' | 'onNotice'>;

/** These are the options of `drover set`. */
export interface RunSettings
  extends PoolSettings,
    Pick<MapOptions<never>, 'retryDelay' | 'delay' | 'halt' | 'speculate' | 'deadline' | 'estimate' | 'onEnd'> {
  cpus?: number;
  memory?: Size | readonly Size[];
  gpus?: number;
  resource?: Record<string, number>;
  ranks?: number;
  priority?: number;
  site?: string;
  timeout?: Duration;
  retries?: number;
}

export type TaskState = 'done' | 'failed' | 'skipped' | 'cancelled' | 'running' | 'waiting';

/** A task is chosen if it meets every part that is given. An empty list chooses nothing. */
export interface TaskChoice {
  /** These are numbers, ranges such as `'7-9'`, ids or keys. */
  task?: number | string | readonly (number | string)[];
  /** These are values of the input's columns. The column `input` is the whole line. */
  where?: Record<string, string | number | boolean>;
  state?: TaskState | readonly TaskState[];
  /** This chooses the tasks that failed, or were skipped for that. */
  failed?: boolean;
}

/** A file is read as `drover add` reads it. `lines` stands for `--arg-file`. */
export type AddedFile =
  | { table: string; section?: string; comment?: string | readonly string[] }
  | { lines: string; colsep?: string; null?: boolean }
  | { jsonl: string }
  | { tasks: string }
  | { experiment: string };

export interface RunStatus {
  run: string;
  state: 'running' | 'paused' | 'done' | 'failed' | 'cancelled' | 'interrupted';
  tasks: Record<'total' | TaskState, number>;
  /** A live run in which nothing runs says here what it waits for. */
  waitingFor: string | null;
  command: string | null;
  folder: string;
  /** A run that was given to a standing pool names it here. */
  pool: string | null;
  startedAt: string;
  updatedAt: string;
}

/** A running task has the worker and the time so far of its attempt. */
export interface ListedTask {
  run: string;
  task: number;
  state: TaskState;
  input: unknown;
  attempts: number;
  worker: string | null;
  startedAt: string | null;
  seconds: number | null;
  error: string | null;
}

export interface Change {
  message: string;
  /** This is false if the change has only been stored, and takes effect when the run is resumed. */
  isLive: boolean;
}

/** Each method does what the command of the same name does. */
export interface Run {
  readonly name: string;
  status(): Promise<RunStatus>;
  /** Lists the chosen tasks, or all of them, in input order. */
  tasks(choice?: TaskChoice): Promise<ListedTask[]>;
  set(options: RunSettings): Promise<Change>;
  /** Adds all of the inputs or none. They must be of the same kind as the run's own. */
  add(inputs: (Inputs<unknown> & object) | AddedFile): Promise<Change>;
  pause(): Promise<Change>;
  /** Lets a paused run go on. A run that is not live is started in the background. */
  resume(): Promise<Change>;
  /** Runs the chosen tasks again. A run that is not live is started in the background. */
  redo(choice: TaskChoice): Promise<Change>;
  /** Cancels the chosen tasks, or with no choice the whole run. */
  cancel(choice?: TaskChoice): Promise<Change>;
  /** Resolves when the run is no longer live, however it ended. The signal ends only the wait. */
  wait(options?: { signal?: AbortSignal }): Promise<RunStatus>;
}

/** The types are unknown of a function that is named by its file, and of a program that speaks the runner protocol. */
type Untyped = (TaskReference | { runner: string }) & { readonly [signature]?: undefined };
