import { parseReference, type ValueFile } from '../model/value-file.ts';
import type { Page } from './handles.ts';

/** Gives the value file that a reader of this item must fetch. A pickle is never read, and so is not fetched. */
export function findResultFile(item: Page[number]): ValueFile | undefined {
  if (item.kind !== 'value' && item.kind !== 'taskEnded') return undefined;
  const file = parseReference(item.kind === 'value' ? item.result : item.row.result);
  return file?.codec === 'pickle' ? undefined : file;
}
