/**
 * Runs a bundle with the code that V8 compiled for it last time, which is most of the cost of starting. Node does this
 * by itself only from 22 on. As with Python's, that code is kept beside the bundle, if the folder can be written.
 */
import { createHash } from 'node:crypto';
import { accessSync, constants, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { Script } from 'node:vm';
import { ifThere } from '../system/files.ts';

/** V8 would crash on half of one, so it gets its name only when it is on the disk. */
function keep(cache: string, hash: Buffer, script: Script): void {
  const draft = `${cache}.${process.pid}.v8`;
  accessSync(import.meta.dirname, constants.W_OK);
  try {
    writeFileSync(draft, Buffer.concat([hash, script.createCachedData()]), { flush: true });
    renameSync(draft, cache);
  } finally {
    rmSync(draft, { force: true });
  }
}

/** Only what has run is compiled, so the code is kept only after a success that `isTypical` of later ones. */
export function runCompiled(name: string, isTypical: boolean): void {
  const filename = join(import.meta.dirname, name);
  const cache = `${filename}.${process.version}-${process.arch}.v8`;
  const source = readFileSync(filename);
  // V8 checks only the length of the source.
  const hash = createHash('sha1').update(source).digest();
  const kept = ifThere(() => readFileSync(cache));
  const cachedData = kept?.subarray(0, hash.length).equals(hash) ? kept.subarray(hash.length) : undefined;
  const script = new Script(`(function (require, __dirname) {${source.toString()}\n})`, { filename, cachedData });
  if (isTypical && script.cachedDataRejected !== false) {
    process.on('exit', (status) => {
      try {
        if (status === 0) keep(cache, hash, script);
      } catch {
        // The next start is then as slow as this one.
      }
    });
  }
  script.runInThisContext()(createRequire(filename), import.meta.dirname);
}
