import { usageError } from './errors.ts';

export const KIB = 1024;
export const MIB = 1024 * KIB;
export const SECOND_MS = 1000;
export const MINUTE_MS = 60 * SECOND_MS;
export const HOUR_MS = 60 * MINUTE_MS;
const DAY_MS = 24 * HOUR_MS;

const NUMBER = String.raw`(\d+(?:\.\d+)?|\.\d+)`;
const WITH_UNITS = new RegExp(
  `^(?:${NUMBER}d)?(?:${NUMBER}h)?(?:${NUMBER}m(?:in)?)?(?:${NUMBER}s)?(?:${NUMBER}ms)?$`,
  'i',
);
const CLOCK = /^(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)$/;
const UNITS_MS = [DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, 1];
const LONGEST_MS = 100 * 365 * DAY_MS;

/** Reads `90s`, `1h30m`, `01:30:00`, `2-00:00:00` or bare seconds, as milliseconds. */
export function parseDuration(typed: string): number {
  const text = typed.trim();
  const [, first, second] = /^(\d+):(\d\d)$/.exec(text) ?? [];
  if (first !== undefined) {
    const [large, small] = [Number(first), Number(second)];
    throw usageError(`the duration "${typed}" is ambiguous`, `Write ${large}m${small}s or ${large}h${small}m.`);
  }
  const amounts = CLOCK.exec(text) ?? WITH_UNITS.exec(/^[\d.]+$/.test(text) ? `${text}s` : text);
  const ms = UNITS_MS.reduce((sum, unitMs, index) => sum + Number(amounts?.[index + 1] ?? 0) * unitMs, 0);
  if (!amounts?.[0] || ms > LONGEST_MS) {
    throw usageError(`"${typed}" is not a duration`, 'Write it like 90s, 1h30m, 01:30:00 or 2-00:00:00.');
  }
  return Math.round(ms);
}

/** A duration for people, in its two largest units. */
export function formatDuration(ms: number): string {
  if (ms < SECOND_MS) return `${Math.round(ms)}ms`;
  if (ms < 10 * SECOND_MS) return `${Number((ms / SECOND_MS).toFixed(1))}s`;
  const seconds = Math.round(ms / SECOND_MS);
  const parts = [
    `${Math.floor(seconds / 86_400)}d`,
    `${Math.floor(seconds / 3600) % 24}h`,
    `${Math.floor(seconds / 60) % 60}m`,
    `${seconds % 60}s`,
  ];
  const largest = parts.findIndex((part) => !part.startsWith('0'));
  return parts
    .slice(largest, largest + 2)
    .filter((part) => !part.startsWith('0'))
    .join('');
}

/** A task's time, which may be far below a millisecond. */
export function formatSeconds(seconds: number): string {
  if (seconds >= 0.01) return formatDuration(seconds * SECOND_MS);
  return seconds >= 0.001 ? `${Number((seconds * 1e3).toFixed(1))}ms` : `${Math.round(seconds * 1e6)}µs`;
}

export function formatRate(perSecond: number): string {
  const [amount, unit] =
    perSecond >= 1 ? [perSecond, 's'] : perSecond * 60 >= 1 ? [perSecond * 60, 'min'] : [perSecond * 3600, 'h'];
  return `${amount >= 10 ? formatCount(Math.round(amount)) : amount.toFixed(1)}/${unit}`;
}

export function formatCount(count: number): string {
  return String(count).replace(/\B(?=(\d{3})+$)/g, ',');
}

export function plural(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export function formatBytes(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log(Math.max(1, bytes)) / Math.log(KIB)));
  return `${Number((bytes / KIB ** power).toFixed(1))} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

/** Reads `512M`, `4G`, `4GiB` or bare bytes. All are powers of 1024, as batch systems have them. */
export function parseSize(typed: string): number {
  const [, amount, unit = ''] = new RegExp(`^${NUMBER} ?(?:([kmgt])(?:i?b)?|b)?$`, 'i').exec(typed.trim()) ?? [];
  if (amount === undefined) throw usageError(`"${typed}" is not a size`, 'Write it like 512M, 4G or 4GiB.');
  return Math.round(Number(amount) * KIB ** (unit ? 'kmgt'.indexOf(unit.toLowerCase()) + 1 : 0));
}
