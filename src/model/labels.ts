/** Shortens texts for display. The dashboard's server and its page share these rules. */

const SHORTEST_PATH = 24;
const MAX_SCANNED_CHARS = 2000;

/** Inputs of one run tend to differ at the ends of their paths, so a text that is too long keeps those. */
export function abbreviate(whole: string, width: number): string {
  if (whole.length <= width) return whole;
  // An input may be megabytes long.
  const text =
    whole.length > 2 * MAX_SCANNED_CHARS
      ? `${whole.slice(0, MAX_SCANNED_CHARS)}…${whole.slice(-MAX_SCANNED_CHARS)}`
      : whole;
  const words = text.split(/([\s=",]+)/);
  const paths = words.filter((word) => word.includes('/'));
  const room = width - text.length + paths.reduce((sum, { length }) => sum + length, 0);
  const each = Math.max(SHORTEST_PATH, Math.floor(room / paths.length));
  const shorter = words
    .map((word) => (word.length > each && word.includes('/') ? `…${word.slice(1 - each)}` : word))
    .join('');
  const head = Math.floor(width / 3);
  return (
    shorter.length <= width ? shorter : `${shorter.slice(0, head)}…${shorter.slice(head + 1 - width)}`
  ).toWellFormed();
}

/** Keeps the start of a text. The ellipsis tells a reader, and the redaction of secrets, that more followed. */
export function truncate(text: string, width: number): string {
  return text.length > width ? `${text.slice(0, width - 1).toWellFormed()}…` : text;
}
