import { expect, test } from 'vitest';
import { formatBytes, formatDuration, parseDuration } from '../../src/model/units.ts';

test.for([
  ['90s', 90_000],
  ['90', 90_000],
  ['0.5', 500],
  ['500ms', 500],
  ['1h30m', 5_400_000],
  ['1H30M', 5_400_000],
  ['10min', 600_000],
  ['01:30:00', 5_400_000],
  ['2-00:00:00', 172_800_000],
  ['7d', 604_800_000],
])('the duration %s is %d ms', ([text, ms]) => {
  expect(parseDuration(text)).toBe(ms);
});

test.for(['', 'soon', '-5s', '1x', '1m1h', '1.2.3', '1e3', '00:99:00', '99999999999d'])(
  '"%s" is no duration',
  (text) => {
    expect(() => parseDuration(text)).toThrow('is not a duration');
  },
);

test('10:00 could be minutes or hours', () => {
  expect(() => parseDuration('10:00')).toThrow('ambiguous');
});

test('durations and sizes are shown in their largest units', () => {
  expect([12, 1500, 59_600, 3_720_000, 90_000_000].map(formatDuration)).toEqual(['12ms', '1.5s', '1m', '1h2m', '1d1h']);
  expect([0, 1536, 3 * 2 ** 30].map(formatBytes)).toEqual(['0 B', '1.5 KiB', '3 GiB']);
});
