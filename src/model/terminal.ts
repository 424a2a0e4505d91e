/** What a task wrote for a terminal, as lines that can be quoted in a message. */
import stripAnsi from 'strip-ansi';

/** Returns the lines that are not blank, without terminal codes. Of a line that was redrawn, only the last state is left. */
export function extractPlainLines(text: string): string[] {
  return stripAnsi(text)
    .split('\n')
    .flatMap((line) => line.split('\r').findLast((state) => /[^\s\p{Cc}]/u.test(state)) ?? []);
}
