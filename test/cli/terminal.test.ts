// What a person sees, in a real terminal.
import { expect } from 'vitest';
import { gate, lines, numbers, test, until } from '../support/box.ts';

async function openTerminal(box, script) {
  box.needs('tmux');
  box.write('script', `trap : INT; ${script}; echo "status $?"; read -r`);
  const tmux = (words) => box.out(`tmux -S tmux.socket -f /dev/null ${words}`);
  await tmux("new-session -d -x 100 -y 50 'bash script' >/dev/null 2>&1");
  const screen = async () => lines(await tmux('capture-pane -p -S -2000'));
  const shows = (pattern) => until(async () => (await screen()).find((line) => pattern.test(line)));
  return { tmux, screen, shows };
}

test('the progress line comes and goes without touching the output', async ({ box }) => {
  const command = `sleep 0.01; echo out {}; echo err {} >&2; [ {} != 60 ] || ${gate()}`;
  const { screen, shows } = await openTerminal(box, `drover run --name n -k -j2 --range 1-100 '${command}'`);
  expect(await shows(/^99\/100 done/)).toMatch(/^99\/100 done, 1 running, [\d.]+\/\w+(?:, \w+ left)?$/);
  box.write('go');
  await shows(/^status/);
  expect(await screen()).toEqual([
    ...numbers(100).flatMap((task) => [`out ${task}`, `err ${task}`]),
    expect.stringMatching(/^drover: run n: 100 of 100 done/),
    'status 0',
  ]);
});

test('the progress line and the status count the retries in the time left', async ({ box }) => {
  // Each task takes four attempts, so that 3,000 take at least 20 minutes. Without the retries they would take 5.
  const command = 'sleep 0.1; [ $DROVER_ATTEMPT = 4 ] # {}';
  const { shows } = await openTerminal(box, `drover run --name n -j1 --retries 3 --range 1-3000 '${command}'`);
  await shows(/^[1-9]\d*\/3,000 done, 1 running, .* (?:19m|[2-5]\dm|\d+h)\w* left$/);
  await box.untilStatus(({ leftMs }) => leftMs > 19 * 60_000);
});

test('an unfinished line of output is not overwritten', async ({ box }) => {
  const { screen, shows } = await openTerminal(box, `drover run -k -j1 ::: 'printf half' '${gate()}; echo way'`);
  await shows(/^half/);
  await box.untilStatus(({ tasks }) => tasks.done === 1 && tasks.running === 1);
  box.write('go');
  await shows(/^status/);
  expect((await screen())[0]).toBe('halfway');
});

test('it says why nothing runs, and Ctrl-C says how to go on', async ({ box }) => {
  const { tmux, screen, shows } = await openTerminal(
    box,
    'drover run --name n --retries 1 --retry-delay 5m false ::: a',
  );
  await shows(/^0\/1 done, waiting for the retry delay \(\w+\)$/);
  await tmux('send-keys C-c');
  await shows(/^status/);
  expect((await screen()).slice(-2)).toEqual(['To go on: drover resume n', 'status 130']);
});

test('status --watch is one screen with the sites, the workers and the latest failures', async ({ box }) => {
  box.start(`drover run --name n -j2 ::: true 'printf "\\033[2Jno mesh" >&2; exit 3' '${gate()}'`);
  await box.untilStatus(({ tasks }) => tasks.done === 1 && tasks.failed === 1);
  const { tmux, shows } = await openTerminal(box, 'drover status --watch');
  await shows(/^local +1 +0 +1 /);
  await shows(/^local-1 +\S+ +busy +1\/2 +1 +1 +\d+% +[\d.]+ MiB$/);
  await shows(/^task 2 .* exit code 3: no mesh$/);
  box.write('go');
  await shows(/^status 0/);
  expect(await tmux('capture-pane -p')).toMatch(/^run n: failed, 2 of 3 done/);
});
