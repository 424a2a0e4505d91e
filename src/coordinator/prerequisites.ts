/** The prerequisites of one run's tasks: which they are, and how each stands at present. */
import { isAbsolute, join, normalize, relative, resolve } from 'node:path';
import { DroverError } from '../model/errors.ts';
import type { Input } from '../model/input.ts';
import { findMentions, type Mention } from '../model/mentions.ts';
import type { Declarations, Prerequisite, PrerequisiteRole } from '../model/prerequisites.ts';
import type { TaskOptions } from '../model/resources.ts';
import { type ExecutionSpec, lackingVariables, type RunSpec } from '../model/run.ts';
import { fillPaths } from '../model/staging.ts';
import { buildSteps, parseTaskLine } from '../model/tasks.ts';
import { render, type Template, type TemplateValues } from '../model/template.ts';
import { KIB, MIB, SECOND_MS } from '../model/units.ts';
import { nowMs } from '../system/clock.ts';
import { findProgram } from '../system/files.ts';
import { stampPath, stampText } from '../system/stamps.ts';

export interface TaskDescription {
  task: number;
  input: Input;
  taskOptions?: TaskOptions | null;
}

export interface OwnPrerequisites {
  reads: Prerequisite[];
  /** The command says that it writes these paths. */
  writes: string[];
}

const MAX_PATH_LENGTH = 4 * KIB;
/** A longer command is mostly data, and a longer input of a function is no list of paths. */
const MAX_PARSED_LENGTH = 1024 * KIB;
const MAX_SEARCHED_INPUT_LENGTH = 8 * KIB;
/** Code and shared files are read once for each change, but a task's own files cost every task. */
const HASHED_BYTES = { shared: MIB, own: 32 * KIB };
const PROGRAM_MEMORY_MS = SECOND_MS;
const MAX_RECENT = 4096;

/** While a command is parsed, these private characters stand around the number of each placeholder. */
const MARKED = /\uE000(\d+)\uE001/;
/** A function's input is taken for a path if it has a slash or an extension. */
const LIKE_A_PATH = /\/|\w\.[A-Za-z]/;
const JSON_STRING = /"(?:[^"\\]|\\.)*"/g;
/** These variables say where and when a command runs, and not what it does. */
const CIRCUMSTANTIAL =
  /^(?:(?:DROVER|SLURM|PBS|LSB|SGE|_CONDOR|SSH|XDG|BASH|CUDA_VISIBLE)\w*|\w*PATH|\w*TE?MP\w*|(?:OLD)?PWD|HOME|HOSTNAME|NSLOTS|JOB_ID|USER|SHLVL|DISPLAY|TERM|_)$/;

const NOTHING: OwnPrerequisites = { reads: [], writes: [] };
const isFixed = ({ parts }: Template): boolean => parts.every((part) => typeof part === 'string');
const under = (folder: string, path: string): string =>
  isAbsolute(path) || !folder ? normalize(path) : join(folder, path);

/** A mention whose words may have placeholders. */
interface Pattern {
  as: Mention['role'];
  text: Template;
  after: Template[];
}

export class Prerequisites {
  /** These are the same for every task. */
  readonly shared: Prerequisite[];
  readonly #spec: RunSpec;
  readonly #execution: ExecutionSpec;
  readonly #declarations: Required<Declarations<Template>>;
  readonly #env: NodeJS.ProcessEnv;
  readonly #salt: string;
  /** Undefined if each task's command has to be parsed. */
  readonly #patterns: Pattern[] | undefined;
  readonly #sharedWrites: string[];
  /** Many tasks may have the same file as their own, and it need not be read for each. */
  readonly #recent = new Map<string, string>();
  #programs = { paths: new Map<string, string | undefined>(), foundAtMs: 0 };

  constructor(spec: RunSpec, execution: ExecutionSpec, declarations: Declarations<Template>, salt: string) {
    const { work, ownWorkdir } = execution;
    this.#spec = spec;
    this.#execution = execution;
    this.#declarations = { in: declarations.in ?? [], out: declarations.out ?? [] };
    this.#env = { ...process.env, ...execution.env };
    this.#salt = salt;
    const runner = work.kind === 'function' && work.runner === 'other' ? (work.program ?? '') : '';
    const patterns = this.#patternsOf(work.kind === 'command' ? work.template : { shape: spec.shape, parts: [runner] });
    const isShared = ({ as, text, after }: Pattern): boolean =>
      isFixed(text) && (as === 'variable' || (!ownWorkdir && after.every(isFixed)));
    const anyTask = { task: 0, input: '""', slot: 0 };
    const fixedInputs = ownWorkdir ? [] : this.#declarations.in.filter(isFixed);
    const fixedOutputs = ownWorkdir ? [] : this.#declarations.out.filter(isFixed);
    const { reads, writes } = this.#sort(
      this.#fill(patterns?.filter(isShared) ?? [], anyTask),
      '',
      this.#pathsOf(fixedInputs, [], anyTask, ''),
      this.#pathsOf(fixedOutputs, [], anyTask, ''),
    );
    const passedOn = Object.keys(spec.env).filter((name) => spec.env[name] === null);
    this.shared = [...reads, ...passedOn.map((name) => ({ role: 'variable' as const, name }))];
    this.#sharedWrites = writes;
    this.#patterns = patterns?.filter((pattern) => !isShared(pattern));
  }

  /** The paths that `--in` or `--out`, or the task itself, declare for a task. */
  listDeclared(kind: keyof Declarations, { task, input, taskOptions }: TaskDescription): string[] {
    const [templates, own] = [this.#declarations[kind], taskOptions?.[kind]];
    if (templates.length === 0 && !own) return [];
    const filling = { task, input, slot: 0 };
    return this.#pathsOf(templates, own ?? [], filling, this.#folderOf(filling));
  }

  /** A declared input that is also a declared output is changed by the task itself, and so is left out. */
  listOwnInputs(facts: TaskDescription): string[] {
    const inputs = this.listDeclared('in', facts);
    if (inputs.length === 0) return inputs;
    const outputs = new Set(this.listDeclared('out', facts));
    return inputs.filter(
      (name) => !outputs.has(name) && !this.shared.some((other) => other.role === 'input' && other.name === name),
    );
  }

  findOwn(facts: TaskDescription): OwnPrerequisites {
    const { work, staging, workdir } = this.#execution;
    const { task, input, taskOptions } = facts;
    const isPlainCall = work.kind === 'function' && !staging && !taskOptions?.in && this.#declarations.in.length === 0;
    const mayNamePaths = input.length <= MAX_SEARCHED_INPUT_LENGTH && LIKE_A_PATH.test(input);
    if (isPlainCall && !mayNamePaths) return NOTHING;
    const filling = { task, input, slot: 0 };
    const mentions =
      work.kind === 'function'
        ? (mayNamePaths ? (input.match(JSON_STRING) ?? []) : [])
            .filter((text) => LIKE_A_PATH.test(text))
            .map((text): Mention => ({ role: 'argument', text: JSON.parse(text), cdPath: [] }))
        : this.#patterns
          ? this.#fill(this.#patterns, filling)
          : this.#commandsOf(work.template, filling).flatMap((command) => this.#mentionsIn(command));
    const own = this.#sort(
      mentions,
      this.#folderOf(filling),
      this.listOwnInputs(facts),
      this.listDeclared('out', facts),
    );
    for (const path of staging?.own.flatMap((template) => fillPaths(template, filling)) ?? [])
      own.reads.push({ role: 'sent', name: relative(workdir, resolve(this.#spec.folder, path)) || '.' });
    if (staging?.returns.length) own.reads.push({ role: 'returned', name: '' });
    own.reads = own.reads.filter(({ name }) => !this.#sharedWrites.includes(name));
    return own;
  }

  resolvePath(name: string): string {
    return isAbsolute(name) ? name : `${this.#execution.workdir}/${name}`;
  }

  /** Undefined if it is not there. `earlier` is a stamp that it may still have. */
  async stamp({ role, name, except }: Prerequisite, isShared: boolean, earlier?: string): Promise<string | undefined> {
    if (role === 'returned') return '';
    // No task runs while a variable is lacking, so the stored results may still be read from such a shell.
    if (role === 'variable' && lackingVariables(this.#spec, this.#execution.env).includes(name)) return undefined;
    // Any other variable that is not set has a stamp too, since to set it is a change.
    if (role === 'variable')
      return stampText(JSON.stringify([(name in this.#spec.env ? this.#execution.env : this.#env)[name]]), this.#salt);
    const body = role === 'program' ? this.#env[`BASH_FUNC_${name}%%`] : undefined;
    if (body !== undefined) return stampText(body, this.#salt);
    const path = role === 'program' ? this.#find(name) : this.resolvePath(name);
    if (path === undefined) return undefined;
    const hashedBytes = HASHED_BYTES[isShared || role === 'script' || role === 'program' ? 'shared' : 'own'];
    const mayBeFolder = role === 'input' || role === 'sent';
    const stamp = await stampPath(path, {
      hashedBytes,
      mayBeFolder,
      except,
      earlier: earlier ?? this.#recent.get(path),
    });
    if (this.#recent.size >= MAX_RECENT) this.#recent.clear();
    if (stamp !== undefined && earlier === undefined) this.#recent.set(path, stamp);
    return stamp;
  }

  /** A container has programs of its own, which this host cannot see. */
  #find(name: string): string | undefined {
    if (this.#execution.container) return undefined;
    if (nowMs() > this.#programs.foundAtMs + PROGRAM_MEMORY_MS)
      this.#programs = { paths: new Map(), foundAtMs: nowMs() };
    const { paths } = this.#programs;
    if (!paths.has(name)) paths.set(name, findProgram(name, this.#env.PATH, this.#execution.workdir));
    return paths.get(name);
  }

  #mentionsIn(command: string): Mention[] {
    return command.length > MAX_PARSED_LENGTH ? [] : findMentions(command, this.#env);
  }

  /** A command is parsed once for all tasks, unless each input is shell text of its own. */
  #patternsOf({ parts, shape }: Template): Pattern[] | undefined {
    const isShellText = (part: Template['parts'][number]): boolean =>
      typeof part !== 'string' && part.quoting === 'none' && part.field.kind === 'all';
    if (shape.tasks || parts.some(isShellText)) return undefined;
    const marked = parts.map((part, at) =>
      typeof part === 'string' ? part : (part.around ?? ['', '']).join(`\uE000${at}\uE001`),
    );
    const templateOf = (text: string): Template => ({
      shape,
      parts: text.split(MARKED).map((piece, at) => (at % 2 === 0 ? piece : (parts[Number(piece)] ?? ''))),
    });
    return this.#mentionsIn(marked.join('')).map(({ role: as, text, cdPath: after }) => ({
      as,
      text: templateOf(text),
      after: after.map(templateOf),
    }));
  }

  #commandsOf(template: Template, filling: TemplateValues): string[] {
    try {
      return template.shape.tasks
        ? buildSteps(parseTaskLine(filling.input)).map(({ text }) => text)
        : [render(template, filling)];
    } catch (error) {
      // The worker refuses such a command, and says why.
      if (error instanceof DroverError) return [];
      throw error;
    }
  }

  #fill(patterns: Pattern[], filling: TemplateValues): Mention[] {
    const mentions: Mention[] = [];
    for (const { as, text, after } of patterns) {
      const folders = after.map((folder) => fillPaths(folder, filling)[0] ?? '');
      for (const filled of fillPaths(text, filling)) mentions.push({ role: as, text: filled, cdPath: folders });
    }
    return mentions;
  }

  /** The task's own working folder, from the run's. */
  #folderOf(filling: TemplateValues): string {
    const { ownWorkdir } = this.#execution;
    return (ownWorkdir && fillPaths(ownWorkdir, filling)[0]) ?? '';
  }

  /** An empty cell, as of a sample with no second file, declares nothing. */
  #pathsOf(templates: Template[], own: string[], filling: TemplateValues, folder: string): string[] {
    return [...templates.flatMap((template) => fillPaths(template, filling)), ...own]
      .filter((path) => path !== '')
      .map((path) => under(folder, path));
  }

  /** Gives each name one role. A declaration outranks the command, and what the task writes is no prerequisite of it. */
  #sort(mentions: Mention[], folder: string, inputs: string[], outputs: string[]): OwnPrerequisites {
    const reads: Prerequisite[] = [];
    const roles = new Map<string, PrerequisiteRole>();
    for (const { role: as, text, cdPath: after } of mentions) {
      if (text === '' || text.length > MAX_PATH_LENGTH) continue;
      if (as === 'variable') {
        if (!(text in this.#spec.env) && !CIRCUMSTANTIAL.test(text)) reads.push({ role: as, name: text });
      } else if (as === 'command' && !text.includes('/')) {
        reads.push({ role: 'program', name: text });
      } else {
        const name = under(after.reduce(under, folder), text);
        const known = roles.get(name);
        // A script that is also an argument may be what the command builds.
        if (as === 'output' || known === 'output') roles.set(name, 'output');
        else roles.set(name, as === 'argument' || known === 'file' ? 'file' : 'script');
      }
    }
    for (const name of inputs) roles.set(name, 'input');
    for (const name of outputs) roles.set(name, 'output');
    const writes = [...roles.keys()].filter((name) => roles.get(name) === 'output');
    for (const [name, role] of roles)
      if (role !== 'output')
        reads.push({ role, name, except: role === 'input' ? this.#within(name, writes) : undefined });
    return { reads, writes };
  }

  /** Those of `names` that lie in a folder, as paths from there. Undefined if none does. */
  #within(folder: string, names: string[]): string[] | undefined {
    const paths = names.map((name) => relative(this.resolvePath(folder), this.resolvePath(name)));
    const inside = paths.filter((path) => !path.startsWith('../'));
    return inside.length > 0 ? inside : undefined;
  }
}
