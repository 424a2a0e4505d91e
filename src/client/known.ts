/** The names that a user could type. */
import { SITE_TYPES } from '../model/site.ts';
import { loadSites } from '../options/config.ts';
import { folderOfPool, storedRuns } from '../store/layout.ts';
import { namesIn } from '../system/files.ts';

export const runNames = (): string[] => storedRuns().map(({ name }) => name);

export const poolNames = (): string[] => namesIn(folderOfPool(''));

/** `ssh` and `docker` are no sites without a host or an image. */
export function siteNames(config: string | undefined): string[] {
  const plain = SITE_TYPES.filter((type) => type !== 'ssh' && type !== 'docker');
  return [...new Set([...Object.keys(loadSites(config, '.')), ...plain])];
}
