// Whichever shell a command is given to, it must do what it does in `bash -o pipefail -c`.
import * as fc from 'fast-check';
import { expect } from 'vitest';
import { test } from '../support/box.ts';
import { SEED } from '../support/seed.ts';

const COUNT = Number(process.env.DROVER_TEST_COMMANDS ?? 150);

/** These need nothing but programs and a few builtins, so the warm shells run them. */
const SIMPLE = [
  'true',
  'false',
  'pwd',
  'cd sub',
  'cd missing',
  'exit 3',
  'nosuch',
  'cat',
  'cat words',
  'cat missing',
  'cat < missing',
  'cat missing 2>&1',
  'sort -r words',
  'grep -c b words',
  'grep absent words',
  './script one',
  './data',
  'ls /proc/self/fd',
  'printenv A DROVER_SITE',
  'A=3 printenv A',
  'lower=4',
  'echo "$lower$A" $? ${HOME:+home}',
  "echo {1..3} w*s 'a  b' $'c\\td' \"$(cat words | wc -l)\"",
  'echo err > /dev/stderr',
  'grep ^Sig[IB] /proc/self/status',
  'wc -c < words',
  'x=$(false | true)',
  'greet world',
];

/** These look at the shell itself, or change it. Process ids differ, so they print only what must hold of them. */
const PRYING = [
  'test $$ = $BASHPID',
  'echo $SHLVL $BASH_SUBSHELL $LINENO $# $0 $- "$!" ${#FUNCNAME[@]}',
  'echo ${PIPESTATUS[@]} $SHELLOPTS',
  'name=BASH_SUBSHELL; echo ${!name} $((name))',
  'eval "echo \\$BASH_""SUBSHELL"',
  'compgen -v __drover',
  'declare -F',
  'trap -p',
  'jobs',
  'wait',
  'break',
  'return 4',
  'set -e',
  'set -u',
  'set +o pipefail',
  'IFS=:',
  'umask 027',
  'umask',
  'export A=1',
  'exec 2>&1',
  'trap \'echo "bye $?"\' EXIT',
  "trap 'echo oops' ERR",
  'greet() { echo mine; }',
  '. ./library',
  'source ./library; whose',
  'whose',
  'unpack',
  'for n in 1 2; do echo $n; done',
  'if false | true; then echo yes; else echo no; fi',
  '(exit 5)',
  '{ echo a; false; }',
  'echo <(:) | wc -w',
];

const FILES = {
  words: 'a\nb\nc\n',
  data: '',
  'sub/words': 'z\n',
  library: 'echo "sourced $BASH_SUBSHELL"; whose() { [ $$ = $BASHPID ] && echo own; }',
  startup: 'started=$$; greet() { [ $started = $BASHPID ] && echo "own $1"; }',
};

const FUNCTIONS = `greet() { [ $$ = $BASHPID ] && echo "hello $1 $BASH_SUBSHELL"; }
unpack() { cat missing | sort; }; export -f greet unpack;`;

/** A stage that prints before one that does not read would get SIGPIPE by chance, so every later stage reads. */
const stages = fc.array(fc.constantFrom('cat', 'sort', 'wc -l', 'tr a b', '(cat; exit 6)'), { maxLength: 2 });
const pipeline = (atoms) =>
  fc.tuple(fc.constantFrom(...atoms), stages).map(([first, rest]) => [first, ...rest].join(' | '));
const list = (atoms) =>
  fc
    .tuple(
      pipeline(atoms),
      fc.array(fc.tuple(fc.constantFrom('; ', ' && ', ' || ', '\n'), pipeline(atoms)), { maxLength: 3 }),
      fc.constantFrom('', '', ';', ' # a | b', '\n'),
    )
    .map(([first, rest, end]) => first + rest.flat().join('') + end);
const ODD = ['cat <<E | sort\nb\na\nE', 'echo a | cat \\', 'echo "$BASH_EXECUTION_STRING" | cat', 'echo a | if'];

/** Drover differs on purpose where a grep finds nothing in a command that is one pipeline. */
const isForgiven = (command) => command.startsWith('grep absent words | ');
/** The stages of a pipeline write to stderr in any order. */
const sorted = (text) => [...text].toSorted((a, b) => a.localeCompare(b)).join('');

test.for([
  ['an ordinary environment', ''],
  ['exported functions', FUNCTIONS],
  ['a start-up file', 'export BASH_ENV=$PWD/startup;'],
])('commands in one slot match bash -o pipefail -c, with %s', async ([, prelude], { box }) => {
  const generated = fc.sample(fc.oneof(list(SIMPLE), list([...SIMPLE, ...PRYING])), { seed: SEED, numRuns: COUNT });
  const commands = [...SIMPLE, ...PRYING, ...ODD, ...generated.filter((command) => !isForgiven(command))];
  for (const [name, text] of Object.entries(FILES)) box.write(name, text);
  box.write('script', 'echo no shebang $1 ${BASH_VERSION:+bash}\n', 0o755);
  box.write('tasks', commands.map((command) => JSON.stringify({ command })).join('\n'));
  box.write('commands', commands.map((command) => `${command}\0`).join(''));
  await box.sh(`${prelude} drover run -j1 --tasks tasks; :`);
  // Drover's tasks write to pipes, which > /dev/stderr does not truncate.
  await box.out(`${prelude} mkdir bash; n=0; while IFS= read -rd '' command; do
    { DROVER_SITE=local bash -o pipefail -c "$command" </dev/null 2>&1 >&3 3>&- | cat > bash/$n.err
      echo $PIPESTATUS > bash/$n.status; } 3>&1 | cat > bash/$n.out; n=$((n + 1))
  done < commands`);
  const records = await box.records();
  for (const [index, command] of commands.entries()) {
    const { stdout, stderr, exitCode, state } = records[index];
    const status = Number(box.read(`bash/${index}.status`));
    expect({ command, stdout, stderr: sorted(stderr), exitCode, state }).toEqual({
      command,
      stdout: box.read(`bash/${index}.out`),
      stderr: sorted(box.read(`bash/${index}.err`)),
      exitCode: status,
      state: status === 0 ? 'done' : 'failed',
    });
  }
});

test('each call of an exported function has a $$ of its own', async ({ box }) => {
  await box.out('f() { echo $1 > part.$$; }; export -f f; drover run -j2 f ::: 1 2 3 4 5 6');
  expect(await box.out('cat part.* | sort')).toBe('1\n2\n3\n4\n5\n6\n');
});

test('$SECONDS starts anew for each task', async ({ box }) => {
  const stdout = await box.out('f() { echo $SECONDS; sleep $1; }; export -f f; drover run -k -j1 f ::: 3 0');
  expect(stdout).toMatch(/^[01]\n[01]\n$/);
});

test('a function that takes the name of a builtin acts on the tasks, and not on the slot', async ({ box }) => {
  const prelude = 'read() { :; }; echo() { builtin echo "<$*>"; }; export -f read echo;';
  expect(await box.out(`${prelude} drover run -k -j1 echo ::: a b`)).toBe('<a>\n<b>\n');
});
