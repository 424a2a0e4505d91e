/** Decides whether a name and a value make a secret. A name is judged by its whole words, so `keyword` is not `key`. */

const PASSWORD =
  /(?:pass(?:word|wd|phrase|code)|secret|credential|^cred|^authorization|^cookie|^jwt|^bearer|(?:api|access|account|private|secret|licen[cs]e|auth|encryption|signing|master|app|client|service|subscription|aws|openai|anthropic)key)s?$/;
/** These words have everyday meanings too. */
const TOKEN = /token$|(?<!by|com|low|high|band|multi|sur)pass$|^(?:auth|pw|pwd)$/;
const KEY = /key$/;
const HINT = /(?:key|token)s$|^(?:sig|signature|sessionid|pat|private)$/;
/** A name that ends in one of these words is about a secret, and holds none. */
const METADATA_WORD =
  /^(?:file|path|dir|sock|name|type|mode|method|col|column|field|env|var|stdin|prompt|count|limit|budget|len|length|size)$/;
/** After one of these words, a key, a token or a pass is of the everyday kind. */
const EVERYDAY_WORD =
  /^(?:max|min|num|n|sort|foreign|public|low|high|band|first|second|qc|filter|pad|eos|bos|unk|mask|stop)$/;
const NO_VALUE = /^(?:true|false|yes|no|on|off|none|null|undefined|\*+|\[hidden\]|)$/i;
const SMALL_NUMBER = /^-?\d{1,3}(?:\.\d+)?$/;

/** True if some run of letters and digits in the value is no word, no number, and no word with a number. */
export function looksRandom(value: string): boolean {
  return (value.match(/[A-Za-z\d]{6,}/g) ?? []).some(
    (run) =>
      run.length >= 24 ||
      (run.match(/\d(?=\D)|\D(?=\d)/g)?.length ?? 0) >= 2 ||
      (run.match(/[a-z](?=[A-Z])/g)?.length ?? 0) >= Math.max(3, run.length / 6),
  );
}

/**
 * `always` names a secret whatever its value is, and `usually` unless its value is a small number or it stands in a
 * sentence. `perhaps` names one only if its value looks random.
 */
export type Secrecy = 'always' | 'usually' | 'perhaps' | 'never';

export function classifyName(name: string): Secrecy {
  const words = name.match(/[A-Z]+(?![a-z])|[A-Z]?[a-z]+/g)?.map((word) => word.toLowerCase()) ?? [];
  const last = words.at(-1) ?? '';
  const has = (pattern: RegExp): boolean => words.some((word) => pattern.test(word));
  if (METADATA_WORD.test(last) || /^(?:OLD)?PWD$/.test(name)) return 'never';
  if (has(PASSWORD) || words.some((word, at) => KEY.test(word) && PASSWORD.test(`${words[at - 1]}${word}`)))
    return 'always';
  if (!has(TOKEN) && !has(KEY) && !has(HINT)) return 'never';
  if (has(EVERYDAY_WORD)) return 'perhaps';
  const isVariable = !/[a-z]/.test(name);
  return TOKEN.test(last) || (isVariable && (has(TOKEN) || has(/^key$/))) ? 'usually' : 'perhaps';
}

export function isSecret(secrecy: Secrecy, value: string): boolean {
  if (secrecy === 'never' || NO_VALUE.test(value)) return false;
  return secrecy === 'always' || (secrecy === 'usually' ? !SMALL_NUMBER.test(value) : looksRandom(value));
}
