// Output as a terminal would show it.
import { expect, test } from 'vitest';
import { emulateTerminal } from '../../src/monitor/terminal-emulator.ts';

test.for(
  [
    ['start\n[INFO] loading\n\t[1m] [ERROR] no file', 'start\n[INFO] loading\n\t[1m] [ERROR] no file'],
    ['\x1b[1m\x1b[31m[ERROR]\x1b(B\x1b[m\tno file  \n\n', '[ERROR]\tno file  \n\n'],
    ['see \x1b]8;;https://example.org\x1b\\the log\x1b]8;;\x1b\\\x1b]0;a title\x07.\n', 'see the log.\n'],
    ['  0%\r 50%\r100%\r\ndone\r', '100%\ndone'],
    ['downloading\r\x1b[Kok\nabcdef\rXY\nab\bc', 'ok\nXYcdef\nac'],
    ['a 1\nb 1\n\x1b[2Aa 2\nb 2\n', 'a 2\nb 2\n'],
    ['before\n\x1b[H\x1b[2J\x1b[3Jafter\n\x1b[?1049hmenu\n\x1b[?1049l', 'before\nafter\nmenu\n'],
    [`\x1b[32m${'日本e\u0301😀 x'.repeat(300)}\n`, `${'日本e\u0301😀 x'.repeat(300)}\n`],
    [`\x1b[m${'line\n'.repeat(9000)}`, 'line\n'.repeat(9000)],
  ].map(([written, text]) => ({ written, text })),
)('output %#', async ({ written, text }) => {
  expect((await emulateTerminal(written)).text).toBe(text);
});

test('colours become styles', async () => {
  expect((await emulateTerminal('日 \x1b[1;91mred\x1b[m \x1b[38;5;208mor\x1b[48;2;1;2;3mange')).styles).toEqual([
    { from: 2, to: 5, colour: 1, isBold: true },
    { from: 6, to: 8, colour: 'rgb(255 135 0)' },
    { from: 8, to: 12, colour: 'rgb(255 135 0)', background: '#010203' },
  ]);
});
