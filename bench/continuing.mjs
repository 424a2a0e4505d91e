// The cases for keeping a run up to date: what a first run pays for it, and how long the check of a finished run takes.
import assert from 'node:assert/strict';
import { fileURLToPath } from 'node:url';
import { allDone, race, timed, works } from './harness.mjs';

const ROOT = fileURLToPath(new URL('..', import.meta.url));
/** The last release, unless another commit is named. */
const BEFORE = process.env.BENCH_BEFORE ?? '86b1145';

const makeFiles = (count) => timed(`mkdir -p in; seq ${count} | awk '{ file = "in/" $1; print > file; close(file) }'`);

/** It races this build against one of an earlier commit. `line` is what follows `drover run`. */
const besideEarlier = (line, count, most) => async () => {
  if (!works(`git -C '${ROOT}' cat-file -e ${BEFORE}`)) return { skipped: `this checkout lacks commit ${BEFORE}` };
  await timed(`[ -d before ] || { mkdir before; git -C '${ROOT}' archive ${BEFORE} | tar -xC before
    ln -s '${ROOT}/node_modules' before; cd before; node scripts/build.mjs; }`);
  await makeFiles(Math.min(count, 6000));
  await timed("echo 'def same(x): return x' > same.py; echo 'export default (x) => x' > same.mjs");
  const rest = `run -j2 --range 1-${count} ${line} > /dev/null`;
  const [now, before] = await race(
    [
      { script: `drover ${rest}`, check: allDone(count) },
      { script: `DROVER_HOME=earlier before/dist/drover.cjs ${rest}` },
    ],
    9,
  );
  const slower = 100 * (now / before - 1);
  return {
    drover: `${now.toFixed(2)} s`,
    peer: `commit ${BEFORE} ${before.toFixed(2)} s`,
    figure: `${Math.abs(slower).toFixed(1)}% ${slower > 0 ? 'slower' : 'faster'}`,
    target: `at most ${most}% slower`,
    met: slower <= most,
  };
};

async function check() {
  const count = 100_000;
  const line = `drover run --name check -j2 --range 1-${count} '/bin/true in/{}' 2>&1`;
  await makeFiles(count);
  await timed(line);
  const isUpToDate = (stdout) => assert.match(stdout, /0 to run, 100,000 up to date/);
  const contenders = [{ script: line, check: isUpToDate }];
  if (works('make --version')) {
    await timed(`mkdir -p out; seq ${count} | sed 's|^|out/|' | xargs touch
      { echo "all: $(seq -f out/%g -s ' ' ${count})"; echo 'out/%: in/% ; touch $@'; } > Makefile`);
    contenders.push({ script: 'make -r', check: (stdout) => assert.match(stdout, /Nothing to be done/) });
  }
  const [drover, make] = await race(contenders);
  await timed('echo changed > in/77');
  assert.match((await timed(`${line} || true`)).stdout, /in\/77 changed/);
  return {
    drover: `${drover.toFixed(1)} s`,
    peer: make === undefined ? '' : `make ${make.toFixed(1)} s`,
    figure: `${drover.toFixed(1)} s`,
    target: 'under 5 s',
    met: drover < 5,
  };
}

export const CONTINUING_CASES = {
  'first-run': besideEarlier('/bin/true', 6000, 10),
  'first-run-files': besideEarlier("'/bin/cat in/{}'", 6000, 10),
  'first-run-node': besideEarlier('--function same.mjs', 200_000, 10),
  'first-run-python': besideEarlier('--function same.py', 200_000, 10),
  check,
};
