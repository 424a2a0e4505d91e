/** Finds the places where a command or an output gives a secret: after its name, in a URL, or by its well-known form. */
import { classifyName, isSecret, type Secrecy } from './names.ts';

export interface SecretMatch {
  from: number;
  to: number;
  /** The value is the text at that place, without its quoting. */
  value: string;
  /** If the shell fills the place in, this is the name of the variable, or empty for a command's output. */
  variable?: string;
}

/** A placeholder inside double quotes is filled in as a single-quoted word between two of them. */
const SINGLE_QUOTED = String.raw`"{0,2}\$?'(?<single>(?![\s),;])(?:'\\''|\\'(?=\S)|[^']){1,4096})'`;
const DOUBLE_QUOTED = String.raw`\\?"(?<double>(?![\s),;])(?:\\(?!"[\s,}])[^]|[^"\\]){1,4096})\\?"`;
const BARE = String.raw`['"]?(?<bare>(?:'\\''|\\[^\n"]|[^\s'"\\;&|<>]){1,4096})`;
const VALUE = new RegExp(`${SINGLE_QUOTED}|${DOUBLE_QUOTED}|${BARE}`, 'dy');
const REST_OF_HEADER = /(?<bare>[^\n'"]{1,4096})/dy;
const SCHEME = /['"]?(?:Bearer|Basic|Token|Negotiate|ApiKey|OAuth)\\? +/iy;

/** This matches a name as in `name=value`, `"name": value`, `--name value`, and `'--name', 'value'` in a list of arguments. */
const NAMED =
  /(?<![\w-])(?<name>[\w-]{1,80})(?:(?<quote>\\?['"])?\]?(?: *= *|(?<colon>:)(?!:|\/\/)[ \t]*)|(?<spaced>['"], *|['"]?(?:[ \t]|\\\n)+)(?![\s-]|['"]-))/g;
const SWITCH = /^--?(?:no|use|ask|with|without|skip|show)-/;

/** A value follows each of these. */
const SECRET_PREFIXES = [
  /(?<![\w-])(?:-u|-U|--user|--proxy-user)(?:[ =]*|['"], *)['"]{0,3}[^\s:'"]{0,200}['"]{0,3}:(?!\d+(?:\s|$)|\/\/|\$\(id )/g,
  /\b(?:mysql|mariadb)[\w-]* [^\n;|&]{0,500}?(?<= )-p(?=\S)/g,
  /\b(?:sshpass|(?:docker|podman|helm registry) login|mongo\w*) [^\n;|&]{0,500}?(?<= )-p */g,
  /\blftp (?:[^\n;|&]{0,500}? )?(?:-u|--user)[ =]*(?!['"][^\s,'"]*,)[^\s,]{1,200},/g,
  /\b(?:smb\w+|rpcclient|samba-tool|net) (?:[^\n;|&]{0,500}? )?(?:-U|--user(?:name)?)[ =]*(?!['"][^\s%'"]*%)[^\s%]{1,200}%/g,
  /\bredis-cli [^\n;|&]{0,500}?(?<= )-a +/g,
  /\bBearer +(?![a-z]{1,12}\b(?![-_]))/g,
  /\bwandb login +(?!-)/g,
  /\becho +(?=[^\n|]{1,500}\|[^\n|;&]{0,200}--password-stdin)/g,
  /<\w{0,20}(?:password|secret|apikey)>/gi,
  /\blogin \S{1,200}\s+password +/g,
];

/** In each of these, the first group that matches is the secret. */
const KNOWN_FORMS = [
  // The password of a URL may hold `@` or `/`. It may also be cut off, in which case digits are a port.
  /\w:\/\/[^\s:/]{0,200}:(?:"?'((?:'\\''|[^']){1,200})'"?@|([^\s/]{1,500})@|(?!\d+\/)([^\s@]{1,200})@|(?!\d*\u2026)([^\s/@]{1,500})\u2026)/dg,
  // The user and the password of lftp and Samba may be quoted together.
  /\blftp (?:[^\n;|&]{0,500}? )?(?:-u|--user)[ =]*(?:'[^\s,'"]{1,200},((?:'\\''|[^'\n]){1,200})|"[^\s,'"]{1,200},(?:"'((?:'\\''|[^'\n]){1,200})|([^"\n]{1,200})))/dg,
  /\b(?:smb\w+|rpcclient|samba-tool|net) (?:[^\n;|&]{0,500}? )?(?:-U|--user(?:name)?)[ =]*(?:'[^\s%'"]{1,200}%((?:'\\''|[^'\n]){1,200})|"[^\s%'"]{1,200}%(?:"'((?:'\\''|[^'\n]){1,200})|([^"\n]{1,200})))/dg,
  // Oracle's clients take user/password@database, after any options.
  /\b(?:sqlplus|sqlldr|expdp|impdp|rman)(?: +(?:-\w+|target|\w+=\S+))* +(?:userid=)?['"]?[\w$#{}]{1,128}\/(?:\\?"([^"\n]{1,200}?)\\?"|'((?:'\\''|[^'\n]){1,200})'|([^\s@'";|&]{1,200}))/dgi,
  /\bhttps?:\/\/([\w-]{16,500})@/dg,
  /hooks\.slack\.com\/services\/([\w/]+)|discord(?:app)?\.com\/api\/webhooks\/([\w/-]+)/dg,
  /(?<![\w-])(gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}|hf_[A-Za-z\d]{20,}|sk-(?=[\w-]*[A-Z\d])[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|xox[a-z]-[\w-]{10,}|A[KS]IA[A-Z\d]{16}\b|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)/dg,
  /-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----\s*([^]+?)\s*(?:-----END|$)/dg,
];

const PLACEHOLDER = /^\{[^{}:"']*\}$/;
const EXPANSION = /^(?:\$\{?([A-Za-z_]\w*)|\$\(|`)/;

function matchValueAt(text: string, at: number, pattern = VALUE): SecretMatch | undefined {
  pattern.lastIndex = at;
  const match = pattern.exec(text);
  const { single, double, bare } = match?.indices?.groups ?? {};
  const [from, end] = single ?? double ?? bare ?? [];
  if (from === undefined) return undefined;
  // A bracket or a comma at the end of a bare word belongs to the text around it.
  const raw = bare ? text.slice(from, end).replace(/(?<=.)[,)\]]+$|(?<!\{.*)[,})\]]+$/, '') : text.slice(from, end);
  if (!raw || PLACEHOLDER.test(raw)) return undefined;
  const value = single ? raw.replaceAll("'\\''", "'") : raw.replaceAll("'\\''", "'").replace(/\\(\W)/g, '$1');
  const expansion = single ? null : EXPANSION.exec(raw);
  return { from, to: from + raw.length, value, ...(expansion && { variable: expansion[1] ?? '' }) };
}

function* findNamedSecrets(text: string): Generator<SecretMatch> {
  for (const { 0: whole, index, groups: { name = '', quote, colon, spaced } = {} } of text.matchAll(NAMED)) {
    if (spaced && SWITCH.test(name)) continue;
    let secrecy: Secrecy = classifyName(name);
    if (secrecy === 'never') continue;
    if (spaced && !name.startsWith('-')) {
      // A word that is no option counts only before a random value, as in "using token 9f8e7d6c".
      if (secrecy === 'perhaps') continue;
      secrecy = 'perhaps';
    }
    // "Unexpected token: else" and "PASS: test_io" are sentences.
    if (secrecy === 'usually' && colon && !quote && !/[_-]/.test(name)) secrecy = 'perhaps';
    SCHEME.lastIndex = index + whole.length;
    const at = SCHEME.test(text) ? SCHEME.lastIndex : index + whole.length;
    const place = (colon && /cookie$/i.test(name) && matchValueAt(text, at, REST_OF_HEADER)) || matchValueAt(text, at);
    if (place && (place.variable === undefined ? isSecret(secrecy, place.value) : secrecy !== 'perhaps')) yield place;
  }
}

export function* findSecrets(text: string): Generator<SecretMatch> {
  yield* findNamedSecrets(text);
  for (const pattern of SECRET_PREFIXES) {
    for (const { 0: whole, index } of text.matchAll(pattern)) {
      const place = matchValueAt(text, index + whole.length);
      if (place) yield place;
    }
  }
  for (const pattern of KNOWN_FORMS) {
    for (const { indices } of text.matchAll(pattern)) {
      const [from = 0, to = 0] = indices?.slice(1).find(Boolean) ?? [];
      const value = text.slice(from, to).replaceAll("'\\''", "'");
      const expansion = /^"?\$\{?([A-Za-z_]\w*)\}?"?$/.exec(value);
      if (!PLACEHOLDER.test(value)) yield { from, to, value, ...(expansion && { variable: expansion[1] }) };
    }
  }
}
