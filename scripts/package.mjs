// Writes the Python package's wheel to release/, or to the folder that is given, and prints its path. It needs dist/.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { cpSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { dirname, join, relative, resolve } from 'node:path';
import { parse } from 'smol-toml';

const ROOT = join(import.meta.dirname, '..');
const require = createRequire(import.meta.url);
const { version } = require('../package.json');
const { project } = parse(readFileSync(join(ROOT, 'python/pyproject.toml'), 'utf8'));

/** These are caches, and the TypeScript library, which only npm installs. */
const LEFT_OUT = /\/__pycache__$|\.v8$|^dist\/(?:node\.checked|index\.|bridge\.|types$)/;

/** Of libsql's builds, the wheel gets the one that this machine loads. */
function findNativeLibsql() {
  const Database = require('libsql');
  new Database(':memory:').close();
  return Object.keys(require.cache).find((file) => file.endsWith('.node'));
}

/** On Linux, the newest symbol version that libsql uses is the oldest glibc that will do. esbuild needs no libc. */
function choosePlatformTag(nativeFile) {
  const machine = { x64: 'x86_64', arm64: process.platform === 'darwin' ? 'arm64' : 'aarch64' }[process.arch];
  if (!machine) throw new Error(`there is no wheel for ${process.arch}`);
  if (process.platform === 'darwin') return `macosx_12_0_${machine}`;
  const minors = readFileSync(nativeFile, 'latin1').match(/(?<=GLIBC_2\.)\d+/g);
  return minors ? `manylinux_2_${Math.max(...minors.map(Number))}_${machine}` : `musllinux_1_2_${machine}`;
}

const nativeFile = findNativeLibsql();
const tag = `py3-none-${choosePlatformTag(nativeFile)}`;
const info = `${project.name}-${version}.dist-info`;
const tree = mkdtempSync(join(tmpdir(), 'drover-wheel-'));

function copy(source, target) {
  const filter = (path) => !LEFT_OUT.test(relative(ROOT, path));
  cpSync(join(ROOT, source), join(tree, target), { recursive: true, dereference: true, filter });
}

function writeInfo(name, lines) {
  writeFileSync(join(tree, info, name), `${lines.join('\n')}\n`);
}

function describeFile(path) {
  const bytes = readFileSync(join(tree, path));
  return `${path},sha256=${createHash('sha256').update(bytes).digest('base64url')},${bytes.length}`;
}

// The bundles go beside the package. The caches that they write outlast an uninstall, and must not be importable then.
const packages = [
  'libsql',
  ...Object.keys(require('../node_modules/libsql/package.json').dependencies),
  dirname(nativeFile).split('node_modules/').at(-1),
  'esbuild',
  `@esbuild/${process.platform}-${process.arch}`,
];
copy('python/drover', 'drover');
copy('dist', 'drover.libs/dist');
for (const name of packages) copy(`node_modules/${name}`, `drover.libs/node_modules/${name}`);
// Only esbuild's own command is here, which its install script may have made a second copy of the binary.
rmSync(join(tree, 'drover.libs/node_modules/esbuild/bin'), { recursive: true });
copy('LICENSE', `${info}/licenses/LICENSE`);
copy('dist/NOTICES.txt', `${info}/licenses/NOTICES.txt`);

writeInfo('METADATA', [
  'Metadata-Version: 2.1',
  `Name: ${project.name}`,
  `Version: ${version}`,
  `Summary: ${project.description}`,
  `License: ${project.license}`,
  ...project.classifiers.map((classifier) => `Classifier: ${classifier}`),
  `Requires-Python: ${project['requires-python']}`,
  ...project.dependencies.map((dependency) => `Requires-Dist: ${dependency}`),
]);
writeInfo('WHEEL', ['Wheel-Version: 1.0', `Generator: drover ${version}`, 'Root-Is-Purelib: false', `Tag: ${tag}`]);
writeInfo('entry_points.txt', [
  '[console_scripts]',
  ...Object.entries(project.scripts).map((pair) => pair.join(' = ')),
]);
const files = readdirSync(tree, { recursive: true }).filter((path) => statSync(join(tree, path)).isFile());
writeInfo('RECORD', [...files.map(describeFile), `${info}/RECORD,,`]);

const wheel = resolve(process.argv[2] ?? join(ROOT, 'release'), `${project.name}-${version}-${tag}.whl`);
mkdirSync(dirname(wheel), { recursive: true });
execFileSync('python3', ['-m', 'zipfile', '-c', wheel, 'drover', 'drover.libs', info], { cwd: tree, stdio: 'inherit' });
rmSync(tree, { recursive: true });
console.log(wheel);
