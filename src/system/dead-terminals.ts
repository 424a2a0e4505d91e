import { closeSync, fstatSync, openSync } from 'node:fs';
import { isatty } from 'node:tty';

/**
 * Node restores the modes of its terminal when it exits, and aborts if the terminal has hung up, as it does at logout.
 * Node leaves a descriptor alone that has become another file, so this puts /dev/null in the place of such a terminal.
 */
export function dropDeadTerminals(): void {
  for (const fd of [0, 1, 2]) {
    try {
      if (isatty(fd) || !fstatSync(fd).isCharacterDevice()) continue;
      closeSync(fd);
      openSync('/dev/null', 'r+');
    } catch {
      // Node leaves a closed descriptor alone too.
    }
  }
}
