import { usageError } from '../model/errors.ts';
import { generateBatches, type InputSource, type SourceValue } from './source.ts';

/** Reads a range such as `1-1000`, `0-100:5`, `10-1` or `-5-5`. As in bash, `001-100` pads with zeros, and then the values are strings. */
export function rangeSource(text: string): InputSource {
  const [, firstText = '', lastText, stepText = 1] =
    /^(-?\d{1,15})(?:-|\.\.)(-?\d{1,15})(?::-?(\d{1,15}))?$/.exec(text.trim()) ?? [];
  const [first, last, size] = [Number(firstText), Number(lastText), Number(stepText)];
  if (lastText === undefined || size === 0) {
    throw usageError(
      `"${text}" is not a range`,
      'Write whole numbers as FIRST-LAST or FIRST-LAST:STEP, like 1-1000 or 0-100:5.',
    );
  }
  const step = last < first ? -size : size;
  const count = Math.floor((last - first) / step) + 1;
  const padded = /^0\d/.test(firstText) && last >= 0;
  const width = Math.max(firstText.length, lastText.length);
  const valueAt = (index: number): SourceValue => {
    const digits = String(first + index * step);
    return { value: padded ? `"${digits.padStart(width, '0')}"` : digits, line: 0 };
  };
  return { label: `--range ${text}`, batches: generateBatches(count, valueAt), columns: [], count };
}
