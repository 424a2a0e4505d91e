// What the tests of the npm package and of the wheel share.
import { expect } from 'vitest';
import { ROOT, until } from '../support/box.ts';

/** The working tree as it is, committed or not. */
export const REPOSITORY = `mkdir repo; (cd '${ROOT}' && git ls-files -zco --exclude-standard | tar --null --ignore-failed-read -cT -) | tar -xC repo
  git -C repo init -q; git -C repo add -A; git -C repo -c user.name=test -c user.email=test@localhost commit -qm all`;

export async function expectCommandWorks(box, bin) {
  box.env.PATH = `${box.path(bin)}:${box.env.PATH}`;
  expect(await box.out('readlink -f "$(command -v drover)"')).toContain(box.folder);
  box.write('t.csv', 'n\n2\n3\n');
  box.write('f.py', 'def f(row): return int(row["n"]) ** 2');
  box.write('f.ts', 'export default (row: { n: string }): number => Number(row.n) ** 3;');
  expect(await box.out("drover run -k --table t.csv 'echo {n}'")).toBe('2\n3\n');
  expect(await box.out('drover run -k --table t.csv --function f.py')).toBe('4\n9\n');
  expect(await box.out('drover run -k --table t.csv --function f.ts')).toBe('8\n27\n');
  expect(await box.out('drover man')).toMatch(/^\.TH DROVER 1/);

  const dashboard = box.start('exec drover dashboard');
  const url = await until(() => /^(http.*)\n/.exec(dashboard.sofar().stdout)?.[1]);
  expect(await (await fetch(url)).text()).toMatch(/<title>Drover<\/title>.*<script>.{10000}/s);
  await dashboard.kill('SIGINT');
}
