/** This module finds the prerequisites of one run's tasks, and stamps them as they are at present. */
import { isAbsolute, relative, resolve } from 'node:path';
import { printable } from '../model/bytes.ts';
import { DroverError } from '../model/errors.ts';
import type { Input } from '../model/input.ts';
import { joinPath, type Mention, parseShellText } from '../model/mentions.ts';
import type { Declarations, Prerequisite, PrerequisiteRole } from '../model/prerequisites.ts';
import type { TaskOptions } from '../model/resources.ts';
import { type ExecutionSpec, findMissingVariables, type RunSpec } from '../model/run.ts';
import { fillPaths } from '../model/staging.ts';
import { buildSteps, parseTaskLine } from '../model/tasks.ts';
import { render, type Template, type TemplateValues } from '../model/template.ts';
import { KIB, MIB } from '../model/units.ts';
import { andThen, type MaybePromise } from '../system/maybe-promise.ts';
import { type StampOptions, stampPath, stampText } from '../system/stamps.ts';
import { IncludedScripts } from './included-scripts.ts';
import { Programs } from './programs.ts';
import { describeImports, PythonImports } from './python-imports.ts';
import { PythonStarts } from './python-starts.ts';
import { ShellScripts } from './shell-scripts.ts';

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

export interface StampRequest extends Partial<Pick<StampOptions, 'earlier' | 'bypassesCache'>> {
  isShared?: boolean;
}

const MAX_PATH_LENGTH = 4 * KIB;
/** A longer command is mostly data, and a longer input of a function is no list of paths. */
const MAX_PARSED_LENGTH = 1024 * KIB;
const MAX_SEARCHED_INPUT_LENGTH = 8 * KIB;
/** Code and shared files are read once for each change, but a task's own files cost every task. */
const HASHED_BYTES = { shared: MIB, own: 32 * KIB };
const MAX_RECENT_STAMPS = 4096;

/** While a command is parsed, these private characters stand around the number of each placeholder. */
const PLACEHOLDER_MARK = /\uE000(\d+)\uE001/;
/** A function's input is taken for a path if it has a slash or an extension. */
const LIKE_A_PATH = /\/|\w\.[A-Za-z]/;
const JSON_STRING = /"(?:[^"\\]|\\.)*"/g;
/** These variables say where and when a command runs, and not what it does. */
const IGNORED_VARIABLES =
  /^(?:(?:DROVER|SLURM|PBS|LSB|SGE|_CONDOR|SSH|XDG|BASH|CUDA_VISIBLE)\w*|\w+_VISIBLE_DEVICES|ZE_AFFINITY_MASK|GPU_DEVICE_ORDINAL|\w*PATH|\w*TE?MP\w*|(?:OLD)?PWD|HOME|HOSTNAME|NSLOTS|JOB_ID|USER|SHLVL|DISPLAY|TERM|_)$/;

const NOTHING: OwnPrerequisites = { reads: [], writes: [] };
const isFixed = ({ parts }: Template): boolean => parts.every((part) => typeof part === 'string');

/** The paths in a pickle cannot be seen, so the script lists them beside it. */
function findPaths(input: Input, isListed: boolean): string[] {
  if (isListed) return JSON.parse(input).paths ?? [];
  if (input.length > MAX_SEARCHED_INPUT_LENGTH || !LIKE_A_PATH.test(input)) return [];
  return (input.match(JSON_STRING) ?? []).flatMap((text) => (LIKE_A_PATH.test(text) ? JSON.parse(text) : []));
}

/** This is a mention whose words may have placeholders. */
interface MentionTemplate extends Omit<Mention, 'text' | 'cdPath' | 'pythonPath'> {
  text: Template;
  cdPath: Template[];
  pythonPath: Template | undefined;
}

/** Gives the subject of a sentence about a prerequisite. `stamp` is its present one. */
export function describePrerequisite({ role, name, stamp }: Prerequisite & { stamp: string | undefined }): string {
  if (role === 'imports') return describeImports(name, stamp);
  return `${role === 'variable' ? 'the variable ' : role === 'sent' ? 'the sent file ' : ''}${printable(name, 200)}`;
}

export class Prerequisites {
  /** These prerequisites are the same for every task. */
  readonly shared: Prerequisite[];
  readonly #spec: RunSpec;
  readonly #execution: ExecutionSpec;
  readonly #declarations: Required<Declarations<Template>>;
  readonly #env: NodeJS.ProcessEnv;
  readonly #salt: string;
  /** These mentions differ from task to task. They are undefined if each task's command has to be parsed. */
  readonly #ownMentions: MentionTemplate[] | undefined;
  readonly #sharedWrites: string[];
  /** Many tasks may have the same file as their own, and it need not be read for each. */
  readonly #recentStamps = new Map<string, string>();
  readonly #imports: PythonImports;
  readonly #programs: Programs;
  readonly #scripts: ShellScripts;
  readonly #included: IncludedScripts;
  readonly #starts: PythonStarts;

  constructor(spec: RunSpec, execution: ExecutionSpec, declarations: Declarations<Template>, salt: string) {
    const { work, ownWorkdir } = execution;
    this.#spec = spec;
    this.#execution = execution;
    this.#declarations = { in: declarations.in ?? [], out: declarations.out ?? [] };
    this.#env = { ...process.env, ...execution.env };
    this.#salt = salt;
    this.#programs = new Programs(execution, this.#env);
    this.#scripts = new ShellScripts(this.#programs, execution.workdir, this.#env);
    this.#included = new IncludedScripts(this.#programs, execution.workdir, this.#env);
    this.#starts = new PythonStarts(this.#programs, execution.workdir);
    this.#imports = new PythonImports(execution.workdir, this.#env);
    const runner = work.kind === 'function' && work.runner === 'other' ? (work.program ?? '') : '';
    const templates = this.#parseTemplate(
      work.kind === 'command' ? work.template : { shape: spec.shape, parts: [runner] },
    );
    const isShared = ({ role, text, cdPath, pythonPath }: MentionTemplate): boolean =>
      isFixed(text) && (role === 'variable' || (!ownWorkdir && cdPath.concat(pythonPath ?? []).every(isFixed)));
    const anyTask = { task: 0, input: '""', slot: 0 };
    const listFixed = (kind: keyof Declarations): string[] =>
      ownWorkdir ? [] : this.#fillDeclared(this.#declarations[kind].filter(isFixed), [], anyTask, '');
    const mentions = this.#addNestedCode(this.#fillMentions(templates?.filter(isShared) ?? [], anyTask), '');
    const { reads, writes } = this.#assignRoles(mentions, '', listFixed('in'), listFixed('out'));
    const passedOn = Object.keys(spec.env).filter((name) => spec.env[name] === null);
    const imports = this.#starts.listImports(mentions, '', writes);
    this.shared = [...reads, ...imports, ...passedOn.map((name) => ({ role: 'variable' as const, name }))];
    this.#sharedWrites = writes;
    this.#ownMentions = templates?.filter((template) => !isShared(template));
  }

  /** True for a script's calls, which may be the steps of a pipeline: one may write what the next one reads. */
  get listsOwnPaths(): boolean {
    return this.#spec.function?.isSupplied ?? false;
  }

  /** True if the run declares inputs or outputs. */
  get hasDeclarations(): boolean {
    return this.#declarations.in.length + this.#declarations.out.length > 0;
  }

  /** Lists the paths that the run, or the task itself, declares as a task's inputs or outputs. */
  listDeclared(kind: keyof Declarations, { task, input, taskOptions }: TaskDescription): string[] {
    const [templates, own] = [this.#declarations[kind], taskOptions?.[kind]];
    if (templates.length === 0 && !own) return [];
    const values = { task, input, slot: 0 };
    return this.#fillDeclared(templates, own ?? [], values, this.#taskWorkdir(values));
  }

  /** A declared input that is also a declared output is changed by the task itself, and so is left out. */
  listOwnInputs(description: TaskDescription): string[] {
    const inputs = this.listDeclared('in', description);
    if (inputs.length === 0) return inputs;
    const outputs = new Set(this.listDeclared('out', description));
    return inputs.filter(
      (name) => !outputs.has(name) && !this.shared.some((other) => other.role === 'input' && other.name === name),
    );
  }

  findOwn(description: TaskDescription): OwnPrerequisites {
    const { work, staging, workdir } = this.#execution;
    const { task, input, taskOptions } = description;
    const isPlainCall = work.kind === 'function' && !staging && !taskOptions?.in && this.#declarations.in.length === 0;
    const paths = work.kind === 'function' ? findPaths(input, this.listsOwnPaths) : [];
    if (isPlainCall && paths.length === 0) return NOTHING;
    const values = { task, input, slot: 0 };
    const named =
      work.kind === 'function'
        ? paths.map((text): Mention => ({ role: 'argument', text, cdPath: [] }))
        : this.#ownMentions
          ? this.#fillMentions(this.#ownMentions, values)
          : this.#renderCommands(work.template, values).flatMap((command) => this.#parseCommand(command));
    const [inputs, outputs] = [this.listOwnInputs(description), this.listDeclared('out', description)];
    const folder = this.#taskWorkdir(values);
    const mentions = this.#addNestedCode(named, folder);
    const own = this.#assignRoles(mentions, folder, inputs, outputs);
    own.reads.push(...this.#starts.listImports(mentions, folder, this.#sharedWrites.concat(own.writes)));
    for (const path of staging?.own.flatMap((template) => fillPaths(template, values)) ?? []) {
      const name = relative(workdir, resolve(this.#spec.folder, path)) || '.';
      const mentioned = own.reads.find((read) => read.role === 'file' && read.name === name);
      if (mentioned) mentioned.role = 'sent';
      else own.reads.push({ role: 'sent', name });
    }
    if (staging?.returns.length) own.reads.push({ role: 'returned', name: '' });
    if (this.#sharedWrites.length > 0) own.reads = own.reads.filter(({ name }) => !this.#sharedWrites.includes(name));
    return own;
  }

  resolvePath(name: string): string {
    return isAbsolute(name) ? name : `${this.#execution.workdir}/${name}`;
  }

  /** Gives undefined if the prerequisite is not there. */
  stamp(
    prerequisite: Prerequisite,
    { isShared = false, earlier, bypassesCache = false }: StampRequest = {},
  ): MaybePromise<string | undefined> {
    const { role, name, except } = prerequisite;
    if (role === 'returned') return '';
    if (role === 'imports') return this.#imports.stamp(prerequisite);
    // No task runs while a variable is lacking, so the stored results may still be read from such a shell.
    if (role === 'variable' && findMissingVariables(this.#spec, this.#execution.env).includes(name)) return undefined;
    // Any other variable that is not set has a stamp too, since to set it is a change.
    if (role === 'variable')
      return stampText(JSON.stringify([(name in this.#spec.env ? this.#execution.env : this.#env)[name]]), this.#salt);
    const body = role === 'program' ? this.#env[`BASH_FUNC_${name}%%`] : undefined;
    if (body !== undefined) return stampText(body, this.#salt);
    const path = role === 'program' ? this.#programs.find(name).path : this.resolvePath(name);
    if (path === undefined) return undefined;
    const hashedBytes = HASHED_BYTES[isShared || role === 'script' || role === 'program' ? 'shared' : 'own'];
    const mayBeFolder = role === 'input' || role === 'sent';
    const known = earlier ?? this.#recentStamps.get(path);
    const options = { hashedBytes, mayBeFolder, except, bypassesCache, earlier: known };
    if (earlier !== undefined) return stampPath(path, options);
    return andThen(stampPath(path, options), (stamp) => {
      if (this.#recentStamps.size >= MAX_RECENT_STAMPS) this.#recentStamps.clear();
      if (stamp !== undefined) this.#recentStamps.set(path, stamp);
      return stamp;
    });
  }

  #addNestedCode(mentions: Mention[], taskFolder: string): Mention[] {
    return this.#included.addTo(this.#scripts.addTo(mentions, taskFolder), taskFolder);
  }

  #parseCommand(command: string): Mention[] {
    if (command.length > MAX_PARSED_LENGTH) return [];
    const findSourcedPath = (file: Mention): string | undefined => this.#scripts.findSourcedPath(file);
    return parseShellText(command, this.#env, { findSourcedPath }).mentions;
  }

  /** A command is parsed once for all tasks, unless each input is shell text of its own. */
  #parseTemplate({ parts, shape }: Template): MentionTemplate[] | undefined {
    const isShellText = (part: Template['parts'][number]): boolean =>
      typeof part !== 'string' && part.quoting === 'none' && part.field.kind === 'all';
    if (shape.tasks || parts.some(isShellText)) return undefined;
    const marked = parts.map((part, at) =>
      typeof part === 'string' ? part : (part.around ?? ['', '']).join(`\uE000${at}\uE001`),
    );
    const toTemplate = (text: string): Template => ({
      shape,
      parts: text.split(PLACEHOLDER_MARK).map((piece, at) => (at % 2 === 0 ? piece : (parts[Number(piece)] ?? ''))),
    });
    return this.#parseCommand(marked.join('')).map((mention) => ({
      ...mention,
      text: toTemplate(mention.text),
      cdPath: mention.cdPath.map(toTemplate),
      pythonPath: mention.pythonPath === undefined ? undefined : toTemplate(mention.pythonPath),
      isFixed: !PLACEHOLDER_MARK.test(mention.text),
    }));
  }

  #renderCommands(template: Template, values: TemplateValues): string[] {
    try {
      return template.shape.tasks
        ? buildSteps(parseTaskLine(values.input)).map(({ text }) => text)
        : [render(template, values)];
    } catch (error) {
      // The worker refuses such a command, and says why.
      if (error instanceof DroverError) return [];
      throw error;
    }
  }

  #fillMentions(templates: MentionTemplate[], values: TemplateValues): Mention[] {
    const mentions: Mention[] = [];
    for (const template of templates) {
      const { role, text, cdPath, python, isShellScript } = template;
      const pythonPath = template.pythonPath && fillPaths(template.pythonPath, values)[0];
      const folders = cdPath.map((folder) => fillPaths(folder, values)[0] ?? '');
      for (const filled of fillPaths(text, values))
        mentions.push({
          role,
          text: filled,
          cdPath: folders,
          python,
          isShellScript,
          pythonPath,
          isFixed: template.isFixed,
        });
    }
    return mentions;
  }

  /** Gives the task's own working folder, relative to the run's. */
  #taskWorkdir(values: TemplateValues): string {
    const { ownWorkdir } = this.#execution;
    return (ownWorkdir && fillPaths(ownWorkdir, values)[0]) ?? '';
  }

  /** An empty cell, as of a sample with no second file, declares nothing. */
  #fillDeclared(templates: Template[], own: string[], values: TemplateValues, folder: string): string[] {
    return [...templates.flatMap((template) => fillPaths(template, values)), ...own]
      .filter((path) => path !== '')
      .map((path) => joinPath(folder, path));
  }

  /** Gives each name one role. A declaration outranks the command, and what the task writes is no prerequisite of it. */
  #assignRoles(mentions: Mention[], folder: string, inputs: string[], outputs: string[]): OwnPrerequisites {
    const reads: Prerequisite[] = [];
    const roles = new Map<string, PrerequisiteRole>();
    for (const { role, text, cdPath } of mentions) {
      if (text === '' || text.length > MAX_PATH_LENGTH || role === 'modules') continue;
      if (role === 'variable') {
        if (!(text in this.#spec.env) && !IGNORED_VARIABLES.test(text)) reads.push({ role, name: text });
      } else if (role === 'command' && !text.includes('/')) {
        reads.push({ role: 'program', name: text });
      } else {
        const name = joinPath(cdPath.reduce(joinPath, folder), text);
        const known = roles.get(name);
        // A script that is also an argument may be what the command builds.
        if (role === 'output' || known === 'output') roles.set(name, 'output');
        else roles.set(name, role === 'argument' || known === 'file' ? 'file' : 'script');
      }
    }
    for (const name of inputs) roles.set(name, 'input');
    for (const name of outputs) roles.set(name, 'output');
    const writes: string[] = [];
    for (const [name, role] of roles) if (role === 'output') writes.push(name);
    for (const [name, role] of roles)
      if (role !== 'output')
        reads.push({ role, name, except: role === 'input' ? this.#listInside(name, writes) : undefined });
    return { reads, writes };
  }

  /** Gives those of `names` that lie in `folder`, relative to it, or undefined if none does. */
  #listInside(folder: string, names: string[]): string[] | undefined {
    const paths = names.map((name) => relative(this.resolvePath(folder), this.resolvePath(name)));
    const inside = paths.filter((path) => !path.startsWith('../'));
    return inside.length > 0 ? inside : undefined;
  }
}
