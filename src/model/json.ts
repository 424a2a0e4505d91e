/**
 * JSON as Python writes it, in which an integer has any number of digits and a number may be `NaN`, `Infinity` or
 * `-Infinity`. `JSON.parse` would round the first, and refuse the others.
 */
const MAY_BE_INEXACT = /NaN|Infinity|(?:^|[^\d.])\d{16}/;
const MAY_BE_NOT_FINITE = /NaN|Infinity/;
const NOT_FINITE = /^(?:NaN|-?Infinity)$/;
/** The start of a string that stands for a number. Its random part keeps a user's string from being taken for one. */
const MARK = `drover.number.${Math.random()}:`;

/** The index of the quote that ends the string which begins at `start`. */
export function findClosingQuote(text: string, start: number): number {
  let at = start + 1;
  while (at < text.length && text[at] !== '"') at += text[at] === '\\' ? 2 : 1;
  return at;
}

function replaceNumbers(text: string, replace: (number: string) => string): string {
  const tokens = /"|NaN|-?Infinity|-?\d[\d.eE+-]*/g;
  let [replaced, copied] = ['', 0];
  for (let token = tokens.exec(text); token; token = tokens.exec(text)) {
    const [word] = token;
    if (word === '"') tokens.lastIndex = findClosingQuote(text, token.index) + 1;
    const replacement = word === '"' ? word : replace(word);
    if (replacement === word) continue;
    replaced += text.slice(copied, token.index) + replacement;
    copied = tokens.lastIndex;
  }
  return replaced + text.slice(copied);
}

/** Whether a number is written as an integer that a double may not hold. */
function isLongInteger(number: string): boolean {
  return number.length >= 16 && /^-?\d+$/.test(number) && !Number.isSafeInteger(Number(number));
}

/** As `JSON.parse`, but an integer past 2^53 becomes a BigInt. */
// oxlint-disable-next-line typescript/no-explicit-any -- It stands in for JSON.parse.
export function parseJson(text: string): any {
  if (!MAY_BE_INEXACT.test(text)) return JSON.parse(text);
  const marked = replaceNumbers(text, (number) =>
    NOT_FINITE.test(number) || isLongInteger(number) ? `"${MARK}${number}"` : number,
  );
  if (marked.length === text.length) return JSON.parse(text);
  return JSON.parse(marked, (_key, value: unknown) => {
    if (typeof value !== 'string' || !value.startsWith(MARK)) return value;
    const number = value.slice(MARK.length);
    return NOT_FINITE.test(number) ? Number(number) : BigInt(number);
  });
}

/** The text as every reader of JSON takes it: NaN and the infinities become strings. */
export function strictJson(text: string): string {
  if (!MAY_BE_NOT_FINITE.test(text)) return text;
  return replaceNumbers(text, (number) => (NOT_FINITE.test(number) ? `"${number}"` : number));
}

/** For a replacer of `JSON.stringify` to return in place of a number that it cannot write. `unmarkNumbers` finishes it. */
export function markNumber(number: number | bigint): string {
  return MARK + (Object.is(number, -0) ? '-0.0' : String(number));
}

export function unmarkNumbers(text: string): string {
  return text.replace(new RegExp(`"${MARK}([^"]*)"`, 'g'), '$1');
}

/** Does as `strictJson` for a text that comes in pieces, which may be cut anywhere. */
export function* strictJsonPieces(pieces: Iterable<string>): Generator<string> {
  let [held, isInString] = ['', false];
  for (const piece of pieces) {
    // A string that is under way is opened again, and what may be half of a word or of an escape is held back.
    const opening: string = isInString ? '"' : '';
    const text = opening + held + piece;
    let end = -1;
    for (let at = text.indexOf('"'); at >= 0; at = text.indexOf('"', end + 1)) end = findClosingQuote(text, at);
    isInString = end >= text.length;
    held = isInString ? (end > text.length ? '\\' : '') : (/[-A-Za-z]*$/.exec(text.slice(-10))?.[0] ?? '');
    yield strictJson(text.slice(0, text.length - held.length)).slice(opening.length);
  }
  yield strictJson(held);
}
