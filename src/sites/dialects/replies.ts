/** The dialects read their commands' output with these functions. */
import type { SubmitResult } from '../../model/pilot.ts';
import { SECOND_MS } from '../../model/units.ts';
import type { CommandResult } from '../command.ts';
import type { Command, JobRequest } from './dialect.ts';

/** The patterns by which a batch system's refusals are told apart. They are tried in this order. */
type RefusalPatterns = Record<'limit' | 'unclear' | 'invalid', RegExp>;

export function classifyRefusal(detail: string, patterns: RefusalPatterns, searched = detail): SubmitResult {
  const kind = (['limit', 'unclear', 'invalid'] as const).find((candidate) => patterns[candidate].test(searched));
  return { kind: kind ?? 'refused', detail };
}

export function acceptJobs({ arraySize }: JobRequest, formatJob: (index: number | null) => string): SubmitResult {
  const indexes = arraySize === null ? [null] : Array.from({ length: arraySize }, (_, index) => index + 1);
  return { kind: 'accepted', jobs: indexes.map(formatJob) };
}

/** A command counts as a success if all that it complained of is `harmless`. */
export function countsAsSuccess({ status, stdout, stderr }: CommandResult, harmless: RegExp): boolean {
  if (typeof status !== 'number') return false;
  const lines = (stderr.trim() || stdout.trim()).split('\n');
  return status === 0 || lines.every((line) => harmless.test(line));
}

/** Gives no command if there are no jobs. `alreadyGone` matches the complaints about jobs that need no cancelling. */
export function cancelWith(argv: string[], jobs: string[], alreadyGone: RegExp): Command<boolean>[] {
  return jobs.length > 0 ? [{ argv: [...argv, ...jobs], parse: (result) => countsAsSuccess(result, alreadyGone) }] : [];
}

/** Reads `[[[days:]hours:]minutes:]seconds`. */
export function parseHms(text: string | undefined): number | undefined {
  if (!text || !/^[\d:]+$/.test(text)) return undefined;
  const [seconds = 0, minutes = 0, hours = 0, days = 0] = text.split(':').map(Number).toReversed();
  return (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * SECOND_MS;
}

/** Gives the first group of the last match. */
export function lastMatch(text: string, pattern: RegExp): string | undefined {
  return [...text.matchAll(pattern)].at(-1)?.[1];
}

/** A pattern is enough here, since the listings in XML are flat. They may also come among other text. */
export function findXmlElement(xml: string, name: string): string | undefined {
  return new RegExp(`<${name}>([^<]*)</${name}>`).exec(xml)?.[1];
}
