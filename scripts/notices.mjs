// The licences of the packages that are bundled, which must travel with their code.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

// xterm.js has no licence file in its package. Its notice opens this file.
const HEADERS = { '@xterm/headless': 'lib-headless/xterm-headless.mjs' };

export function noticesOf(files) {
  const folders = new Set(files.flatMap((file) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(file) ?? []));
  const notices = [...folders]
    .toSorted((a, b) => a.localeCompare(b, 'en'))
    .map((folder) => {
      const { name, version, license } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
      const texts = readdirSync(folder).filter((file) => /^(?:licen[cs]e|notice)/i.test(file));
      return [
        `${name} ${version}${license ? ` (${license})` : ''}`,
        ...texts.map((file) => readFileSync(join(folder, file), 'utf8').trim()),
        ...(HEADERS[name] ? /^(?:\/\*.*?\*\/\n)+/s.exec(readFileSync(join(folder, HEADERS[name]), 'utf8')) : []),
      ].join('\n\n');
    });
  return `${['These packages are bundled in Drover.', ...notices].join(`\n\n${'-'.repeat(78)}\n\n`)}\n`;
}
