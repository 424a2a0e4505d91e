// A command's results are out of date when a script or program that its own script loads or runs has changed.
import { expect } from 'vitest';
import { test } from '../support/box.ts';

const PRINT = 'cat(answer, commandArgs(TRUE), fill = TRUE)\n';

async function expectWatched(box, command, edit, name) {
  const run = (options = '') => box.sh(`drover run --name a ${options} "$COMMAND" ::: 1`);
  box.env.COMMAND = command;
  expect((await run()).stdout).toBe('old 1\n');
  expect((await run()).stderr).toContain('0 to run, 1 up to date');
  await edit();
  expect(await run()).toMatchObject({ status: 2, stderr: expect.stringContaining(name) });
  expect((await run('--update')).stdout).toBe('newer 1\n');
}

test.for([
  ['Rscript fit.R', 'fit.R', 'source("R/model.R")'],
  ['Rscript fit.R', 'fit.R', "source(file.path(getwd(), 'R', 'model.R'), local = TRUE)"],
  ['Rscript fit.R', 'fit.R', 'source(paste0(getwd(), "/R/model.R"))'],
  ['Rscript fit.R', 'fit.R', 'for (file in c("R/model.R", "fit.R")[1]) source(file)'],
  ['bin/fit', 'bin/fit', 'source("R/model.R")'],
  ['fit', 'bin/fit', 'source("R/model.R")'],
  ['R --no-echo --file=fit.R --args', 'fit.R', 'source("R/model.R")'],
  ['Rscript -e \'source("fit.R"); x <- {}\' {}', 'fit.R', 'source("R/model.R")'],
  ['sh wrap.sh', 'fit.R', 'source("R/model.R")'],
])('%s is out of date when what %s loads by %s is edited', async ([command, script, loading], { box }) => {
  box.needs('R');
  box.write(script, `#!/usr/bin/env Rscript\n${loading}\n${PRINT}`, 0o755);
  box.write('wrap.sh', 'cd "$(dirname "$0")"; Rscript fit.R "$@"\n');
  box.write('R/model.R', 'source("R/constants.R")\n');
  box.write('R/constants.R', 'answer <- "old"\n');
  await expectWatched(box, command, () => box.write('R/constants.R', 'answer <- "newer"\n'), 'R/constants.R');
});

test('a script that is empty at first is watched too', async ({ box }) => {
  box.needs('R');
  box.write('fit.R', `answer <- "old"\nsource("overrides.R")\n${PRINT}`);
  box.write('overrides.R', '');
  await expectWatched(box, 'Rscript fit.R', () => box.write('overrides.R', 'answer <- "newer"\n'), 'overrides.R');
});

test("a name is also looked for in its script's own folder", async ({ box }) => {
  box.write('code/fit.mjs', "import { answer } from './lib/model.mjs';\nconsole.log(answer, process.argv[2]);\n");
  box.write('code/lib/model.mjs', "export * from '../constants.mjs';\n");
  box.write('code/constants.mjs', "export const answer = 'old';\n");
  const edit = () => box.write('code/constants.mjs', "export const answer = 'newer';\n");
  await expectWatched(box, 'node code/fit.mjs', edit, 'code/constants.mjs');
});

test.for([
  ['bin/sim', 'HERE=$(dirname "$0"); "$HERE/bin/sim" "$@"'],
  ['bin/sim', 'mkdir -p out; cd out; ../bin/sim "$@"'],
  ['settings', '. ./settings; echo $ANSWER "$@"'],
])('%s is watched when a shell script has: %s', async ([name, text], { box }) => {
  box.write('run.sh', `${text}\n`);
  box.write('settings', 'ANSWER=old\n');
  box.write('bin/sim', '#!/bin/sh\necho old "$@"\n', 0o755);
  await expectWatched(box, 'sh run.sh', () => box.out(`sed -i s/old/newer/ ${name}`), name);
});

test('a program that a shell script builds does not count', async ({ box }) => {
  box.write('run.sh', 'printf "#!/bin/sh\\necho $1\\n" > sim.new; chmod +x sim.new; mv sim.new sim; ./sim\n');
  const line = 'drover run --name a -j1 -k sh run.sh ::: 1 22 333';
  expect(await box.out(line)).toBe('1\n22\n333\n');
  expect((await box.sh(line)).stderr).toContain('0 to run, 3 up to date');
});

test('a compiled program that a shell script runs counts, unless the tasks build it', async ({ box }) => {
  box.write('run.sh', './sim "$@"\n');
  await box.out('cp /bin/true sim; drover run --name a sh run.sh ::: 1; cp /bin/echo sim');
  expect(await box.out('drover run --name a --update sh run.sh ::: 1')).toBe('1\n');
  box.write('build', '#!/bin/sh\n{ cat /bin/true; echo $1; } > sim\n', 0o755);
  box.write('make.sh', 'echo $1 | xargs ./build; ./sim\n');
  const line = 'drover run --name b -j1 sh make.sh ::: 1 22 333';
  await box.out(line);
  expect((await box.sh(line)).stderr).toContain('0 to run, 3 up to date');
});

test('data that R dumps as a script does not count', async ({ box }) => {
  box.needs('R');
  box.write('data.R', 'x <- 0\n');
  box.write('fit.R', 'x <- commandArgs(TRUE)\ndump("x", file = "data.R")\n');
  const line = 'drover run --name a -j1 Rscript fit.R ::: 1 22';
  await box.out(line);
  expect((await box.sh(line)).stderr).toContain('0 to run, 2 up to date');
});

test('a variable that a loop uses again does not turn an input into an output', async ({ box }) => {
  const line = "drover run --name a --update 'f={}; cat $f; for f in x y; do echo > $f; done' ::: a.txt";
  expect(await box.out(`echo old > a.txt; ${line}; echo newer > a.txt; ${line}`)).toBe('old\nnewer\n');
});

test('a script that is named in a comment, or by a script that is only data, does not count', async ({ box }) => {
  box.write('fit.mjs', "// import './old.mjs';\nconsole.log(1);\n");
  box.write('data.mjs', "import './old.mjs';\n");
  box.write('old.mjs', '1\n');
  const line = "drover run --name a 'node fit.mjs; wc {}' ::: data.mjs";
  await box.out(`${line}; echo 2 >> old.mjs`);
  expect((await box.sh(line)).stderr).toContain('0 to run, 1 up to date');
});
