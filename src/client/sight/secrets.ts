/** Keeps secrets out of a report. A task may have printed one, and what it printed may have been cut anywhere. */
import { existsSync } from 'node:fs';

const SECRET_NAME = /key(?!board|map)|token|secret|pass|_pwd|cred|auth(?!or)|cookie|private/i;
const LOOKS_RANDOM = /^(?=.*\d)(?=.*[a-z])[\w+=-]{16,}$/i;
const URL_PASSWORD = /(\w:\/\/[^\s:/@]*:)([^\s/@]+)(?=@|\u2026?$)/g;
const SHORTEST = 6;
/** Any piece of a secret that is this long is hidden. */
const PIECE = 8;
const HIDDEN = '[hidden]';

export class Secrets {
  readonly #short = new Set<string>();
  readonly #pieces = new Set<string>();

  /** One that was `given` to the run on purpose is a secret too if it only looks like one. */
  addVariable(name: string, value: string, given: boolean): void {
    const isPath = value.startsWith('/') && existsSync(value);
    if (!isPath && (SECRET_NAME.test(name) || (given && LOOKS_RANDOM.test(value)))) this.#add(value);
    this.addText(value);
  }

  /** Takes the passwords of its URLs, and what it assigns to a name such as `API_KEY` or `--password`. */
  addText(text: string): void {
    for (const [, password = ''] of text.matchAll(/\w:\/\/[^\s:/@]*:([^\s/@]+)@/g)) this.#add(password);
    for (const [, name = '', value = ''] of text.matchAll(/\b(\w{1,80})=["']?([^\s"'$;{}\\]+)/g))
      if (SECRET_NAME.test(name) && !value.startsWith('/')) this.#add(value);
  }

  hide(text: string): string {
    let [shown, end] = ['', 0];
    for (let at = 0; this.#pieces.size > 0 && at + PIECE <= text.length; at++) {
      if (!this.#pieces.has(text.slice(at, at + PIECE))) continue;
      if (at > end || end === 0) shown += text.slice(end, at) + HIDDEN;
      end = at + PIECE;
    }
    return [...this.#short]
      .reduce((rest, secret) => rest.replaceAll(secret, HIDDEN), shown + text.slice(end))
      .replace(URL_PASSWORD, (all, start, password) => (/^\d+\u2026?$/.test(password) ? all : start + HIDDEN));
  }

  #add(secret: string): void {
    if (secret.length >= SHORTEST && secret.length < PIECE) this.#short.add(secret);
    for (let at = 0; at + PIECE <= secret.length; at++) this.#pieces.add(secret.slice(at, at + PIECE));
  }
}
