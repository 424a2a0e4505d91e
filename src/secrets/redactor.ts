/**
 * Keeps secrets out of a report. A secret is hidden at the place where it is given, and its value is then hidden
 * wherever else it appears, since a task may have printed it, and what it printed may have been cut anywhere.
 */
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { unescape } from 'node:querystring';
import { untag } from '../model/input.ts';
import { shellWord } from '../model/quote.ts';
import type { RunSpec } from '../model/run.ts';
import { classifyName, isSecret, looksRandom } from './names.ts';
import { findSecrets, type SecretMatch } from './patterns.ts';

type Environment = Record<string, string | undefined>;

/** A shorter value is hidden only at the place where it is given. */
const MIN_SECRET_CHARS = 4;
/** A value below this length is hidden only where it is a whole word. */
const MIN_INFIX_CHARS = 6;
/** Any piece of a secret that is this long is hidden. */
const PIECE_CHARS = 8;
const MAX_SECRET_CHARS = 16_384;
const MAX_DEPTH = 32;
const HIDDEN = '[hidden]';

const isWordChar = (char = ''): boolean => /[A-Za-z\d]/.test(char);

export class Redactor {
  readonly values = new Set<string>();
  readonly #folder: string;
  readonly #environment: Environment;
  readonly #short = new Set<string>();
  readonly #pieces = new Set<string>();
  /** These sets hold how the secrets begin and end, in under `PIECE_CHARS` characters. A cut may leave no more than that. */
  readonly #heads = new Set<string>();
  readonly #tails = new Set<string>();

  /** A redactor starts with the secrets of the run's spec, and of the environment that its tasks inherit. */
  constructor(spec: RunSpec, inherited: Environment) {
    const given = Object.entries(spec.env).map(([name, value]) => [name, value ?? inherited[name]]);
    this.#folder = spec.workdir;
    this.#environment = { ...inherited, ...Object.fromEntries(given) };
    for (const [name, value = ''] of Object.entries(inherited)) {
      this.#addNamed(name, value);
      this.addOutput(value);
    }
    this.addVariables(Object.fromEntries(given));
    this.addData([spec.command, spec.reduce?.command, spec.container?.args, spec.function?.program]);
    this.addCommand(untag(spec.function?.setupArgs ?? ''));
  }

  /** A variable that was given to a run on purpose is a secret too if it only looks like one. */
  addVariables(variables: Environment): void {
    for (const [name, value = ''] of Object.entries(variables)) {
      if (/^\w[\w+/=-]{15,}$/.test(value) && looksRandom(value) && !this.#isFile(value)) this.add(value);
      this.addData({ [name]: value });
    }
  }

  /** In `--password "$X"`, the secret is the value of `X`, which may be among the task's `own` variables. */
  addCommand(text: string, own: Environment = {}): void {
    for (const { value, variable } of this.#findMatches(text))
      this.add(variable === undefined ? value : (own[variable] ?? this.#environment[variable] ?? ''));
  }

  /** Output has sentences and source code, in which a plain word after "password" is seldom a password. */
  addOutput(text: string): void {
    for (const { value, variable } of this.#findMatches(text))
      if (variable === undefined && (/\d/.test(value) || looksRandom(value))) this.add(value);
  }

  /** Takes an input or some options: members with secret names, and strings and lists that are commands. */
  addData(data: unknown, name = '', depth = 0): void {
    if (typeof data === 'string' || typeof data === 'number') this.#addNamed(name, String(data));
    if (typeof data === 'string') this.addCommand(data);
    if (typeof data !== 'object' || data === null || depth > MAX_DEPTH || ArrayBuffer.isView(data)) return;
    const isList = Array.isArray(data);
    if (isList && classifyName(name) === 'never' && data.every((member) => typeof member === 'number')) return;
    if (isList && data.every((word) => typeof word === 'string')) this.addCommand(data.map(shellWord).join(' '));
    for (const [key, member] of Object.entries(data)) this.addData(member, isList ? name : key, depth + 1);
  }

  /** The value is also hidden in the forms that a URL, JSON and the shell give it. */
  add(value: string): void {
    if (value.length < MIN_SECRET_CHARS || this.values.has(value)) return;
    this.values.add(value);
    const secret = value.slice(0, MAX_SECRET_CHARS).toWellFormed();
    const forms = [unescape(secret), encodeURIComponent(secret), JSON.stringify(secret).slice(1, -1)];
    for (const form of new Set([secret, ...forms, secret.replaceAll("'", "'\\''")])) {
      if (form.length < PIECE_CHARS) this.#short.add(form);
      for (let at = 0; at + PIECE_CHARS <= form.length; at++) this.#pieces.add(form.slice(at, at + PIECE_CHARS));
      for (let length = MIN_SECRET_CHARS - 1; length < PIECE_CHARS; length++) {
        this.#heads.add(form.slice(0, length));
        this.#tails.add(form.slice(-length));
      }
    }
  }

  redact(text: string): string {
    const given = this.#findMatches(text).filter(({ variable }) => variable === undefined);
    const places = given.map(({ from, to }) => [from, to]);
    const ranges = [...places, ...this.#findKnownValues(text)].toSorted(([a = 0], [b = 0]) => a - b);
    let [shown, end] = ['', -1];
    for (const [from = 0, to = 0] of ranges) {
      if (from > end) shown += text.slice(Math.max(0, end), from) + HIDDEN;
      end = Math.max(end, to);
    }
    return shown + text.slice(Math.max(0, end));
  }

  *#findKnownValues(text: string): Generator<[from: number, to: number]> {
    for (let at = 0; this.values.size > 0 && at < text.length; at++) {
      if (this.#pieces.has(text.slice(at, at + PIECE_CHARS))) yield [at, at + PIECE_CHARS];
      const maxShort = this.#short.size > 0 ? Math.min(PIECE_CHARS - 1, text.length - at) : 0;
      for (let length = MIN_SECRET_CHARS; length <= maxShort; length++) {
        if (!this.#short.has(text.slice(at, at + length))) continue;
        if (length >= MIN_INFIX_CHARS || !(isWordChar(text[at - 1]) || isWordChar(text[at + length])))
          yield [at, at + length];
      }
      for (let length = MIN_SECRET_CHARS - 1; text[at] === '…' && length < PIECE_CHARS; length++) {
        if (length <= at && this.#heads.has(text.slice(at - length, at))) yield [at - length, at];
        if (this.#tails.has(text.slice(at + 1, at + 1 + length))) yield [at + 1, at + 1 + length];
      }
    }
  }

  #addNamed(name: string, value: string): void {
    if (isSecret(classifyName(name), value) && !this.#isFile(value)) this.add(value);
  }

  #findMatches(text: string): SecretMatch[] {
    return [...findSecrets(text)].filter(({ value }) => !this.#isFile(value));
  }

  /** The path of a file that holds a secret is not one itself. */
  #isFile(value: string): boolean {
    return /[./]/.test(value) && existsSync(resolve(this.#folder, value));
  }
}
