// What npm runs before it packs, and when it installs from git.
import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, lstatSync, realpathSync, unlinkSync } from 'node:fs';
import { join } from 'node:path';

function install(folder, which) {
  const flags = ['--global=false', '--location=project', '--ignore-scripts', '--no-audit', '--no-fund'];
  execFileSync('npm', ['ci', `--prefix=${folder}`, which, ...flags], { cwd: folder, stdio: ['ignore', 2, 2] });
}

// With -g and a git URL, npm passes -g on to the install that should prepare its temporary clone. That one fetches none
// of the build's tools, and puts a link to the clone where the package and its dependencies were to go.
if (!existsSync('node_modules/typescript')) install(process.cwd(), '--include=dev');
const place = join(process.env.npm_config_global_prefix ?? '', 'lib/node_modules/drover');
const isLinkedHere =
  lstatSync(place, { throwIfNoEntry: false })?.isSymbolicLink() &&
  existsSync(place) &&
  realpathSync(place) === process.cwd();
if (isLinkedHere && /[/]_cacache[/]tmp[/]git-clone/.test(process.cwd())) {
  unlinkSync(place);
  for (const file of ['package.json', 'package-lock.json']) cpSync(file, join(place, file));
  install(place, '--omit=dev');
}
await import('./build.mjs');
