import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { formatUsage, getSiteType, SITE_TYPE_NAMES } from '../../src/sites/registry.ts';
import { buildFormerSite, buildSiteSpecs } from '../../src/sites/specs.ts';

const SOURCE = join(import.meta.dirname, '../../src');
// The options are read in options/, and declared for scripts in library/types.ts.
const MAY_NAME_TYPES = /^(?:sites|options)\/|^library\/types\.ts$/;

function findTypeNames(text) {
  // Where Podman is named too, Docker is a container runtime and not a site.
  const names = SITE_TYPE_NAMES.filter((name) => name !== 'docker' || !text.includes('podman'));
  const literal = new RegExp(`['"\`](?:${names.join('|')})(?:['"\`]|:(?!//))`, 'g');
  const comparison = /(?:siteType|(?:site|spec)\??\.type) [!=]== (?:['"`]|[A-Z])|\bDEFAULT_SITE\b/g;
  const code = text.replace(/\/\*\*[^]*?\*\/|^\s*\/\/.*/gm, '');
  return [literal, comparison].flatMap((pattern) => code.match(pattern) ?? []);
}

test('no code outside sites/ and the options names a site type', () => {
  expect(findTypeNames(`if (type === 'slurm' || on.startsWith('ssh:') || spec.type !== MANUAL)`)).toHaveLength(3);
  const found = readdirSync(SOURCE, { recursive: true, encoding: 'utf8' })
    .filter((file) => /\.tsx?$/.test(file) && !MAY_NAME_TYPES.test(file))
    .flatMap((file) => findTypeNames(readFileSync(join(SOURCE, file), 'utf8')).map((name) => `${file}: ${name}`));
  expect(found, "Test one of the site's capabilities instead.").toEqual([]);
});

// The library's published types import nothing of Drover's insides, so this list cannot be derived.
test("the library's Site type suggests every type that needs no argument", () => {
  const [declaration] = /export type Site =[^;]*/.exec(readFileSync(join(SOURCE, 'library/types.ts'), 'utf8'));
  const suggested = [...declaration.matchAll(/'(\w+)'/g)].map(([, name]) => name);
  expect(suggested).toEqual(SITE_TYPE_NAMES.filter((type) => !getSiteType(type).argument));
});

test.for(SITE_TYPE_NAMES)('a former site of type %s has its capabilities from the stored pilot alone', (type) => {
  const [site] = buildSiteSpecs({ on: [formatUsage(type)] });
  expect(site.type).toBe(type);
  expect(buildFormerSite({ site: 'old', siteType: type, host: null }, {}).capabilities).toEqual(site.capabilities);
});

test('a stored pilot of a type that this release lacks is neither polled nor replaced', () => {
  expect(buildFormerSite({ site: 'old', siteType: 'future', host: null }, {})).toMatchObject({
    workers: 0,
    capabilities: { isPolled: false },
  });
});
