// Tab, in each real shell.
import { expect } from 'vitest';
import { lines, test, until } from '../support/box.ts';

test.for([
  ['sta', 'words status'],
  ['run --retr', 'words --retries --retry-delay'],
  ['run --format ', 'words text jsonl csv'],
  ['run --format=j', 'words jsonl'],
  ['run --on l', 'words lab local lsf'],
  ['run --config other.toml --fallback o', 'words other'],
  ["run --setup 'module load x' --tab", 'words --table'],
  ['run --table ', 'files'],
  ['run --results ', 'folders'],
  ['run -k -j 2 gz', 'programs'],
  ['run gzip --', 'files'],
  ['run --timeout ', 'words'],
  ['resume --failed ', 'words sweep'],
  ['status sweep ', 'words'],
  ['completion f', 'words fish'],
])('drover %s', async ([line, expected], { box }) => {
  box.write('drover.toml', '[sites.lab]\ntype = "local"');
  box.write('other.toml', '[sites.other]\ntype = "local"');
  box.write('home/runs/sweep/pool.1.db');
  box.env.LINE = `drover ${line}`;
  const answer = lines(await box.out('drover completion --line "$LINE"'));
  expect(answer.map((candidate) => candidate.split('\t')[0]).join(' ')).toBe(expected);
});

test.for([
  ['bash', 'bash --norc', 'eval "$(drover completion bash)"'],
  ['zsh', 'zsh -f', 'autoload -U compinit; compinit -D -u; eval "$(drover completion zsh)"'],
  ['fish', 'fish --no-config --private', 'drover completion fish | source'],
])('in %s', async ([shell, start, load], { box }) => {
  for (const need of ['tmux', shell]) box.needs(need);
  box.write('params.csv');
  box.write('outputs/keep');
  await box.out("drover run --name 'my sweep' true ::: a; drover run --name a:long true ::: a");
  box.env.HOME = box.folder;
  const tmux = (words) => box.out(`tmux -S tmux.socket -f /dev/null ${words}`);
  const shows = (text) => until(async () => (await tmux('capture-pane -p')).includes(text));
  await tmux(`new-session -d -x 150 -y 50 '${start}' >/dev/null 2>&1`);
  await tmux(`send-keys '${load}; echo loaded $PWD' Enter`);
  await shows(`loaded ${box.folder}`);
  for (const [typed, whole] of [
    ['drover expl', 'drover explain'],
    ['drover run --keep-ou', 'drover run --keep-output'],
    ['drover run --format=js', 'drover run --format=jsonl'],
    ['drover run --table par', 'drover run --table params.csv'],
    ['drover run --results out', 'drover run --results outputs/'],
    ['drover run sha256s', 'drover run sha256sum'],
    ['drover status a:', 'drover status a:long'],
    ['drover status "my', 'drover status "my sweep'],
    ['~/bin/drover canc', '~/bin/drover cancel'],
    ['drover status my', String.raw`drover status my\ sweep`],
  ]) {
    await tmux(`send-keys C-u '${typed}' Tab`);
    await shows(whole);
  }
  expect(await tmux('capture-pane -p')).not.toMatch(/error|not found|bad /i);
});
