/** Completion and hints offer these names. */
import { loadSites } from '../options/config.ts';
import { getSiteType, SITE_TYPE_NAMES } from '../sites/registry.ts';
import { folderOfPool, listStoredRuns } from '../store/layout.ts';
import { listFolder } from '../system/files.ts';

export const runNames = (): string[] => listStoredRuns().map(({ name }) => name);

export const poolNames = (): string[] => listFolder(folderOfPool(''));

/** A type that takes an argument, such as a host or an image, names no site by itself. */
export function siteNames(config: string | undefined): string[] {
  const plain = SITE_TYPE_NAMES.filter((type) => !getSiteType(type).argument);
  return [...new Set([...Object.keys(loadSites(config, '.')), ...plain])];
}
