import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from '../support/box.ts';

const manual = readdirSync(join(ROOT, 'docs'), { recursive: true, encoding: 'utf8' })
  .filter((name) => name.endsWith('.md'))
  .map((name) => `docs/${name}`);

/** Each page's text, by its path. */
export const PAGES = new Map(
  ['README.md', 'ARCHITECTURE.md', ...manual].map((page) => [page, readFileSync(join(ROOT, page), 'utf8')]),
);
