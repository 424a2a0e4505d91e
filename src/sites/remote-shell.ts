/**
 * Running a script in a shell at the far end of a command such as ssh. The command is given only the words `bash -s`,
 * which every login shell and wrapper passes on unharmed, and the script goes on its stdin. A login may print
 * anything, so the script says what it wants in lines that begin with a mark.
 */
import type { ChildProcessWithoutNullStreams } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { createReadStream, statSync } from 'node:fs';
import { basename } from 'node:path';
import { Duplex } from 'node:stream';
import { bytesFromText } from '../model/bytes.ts';
import { usageError } from '../model/errors.ts';
import { shellWord } from '../model/quote.ts';
import type { SiteSpec } from '../model/site.ts';
import { KIB } from '../model/units.ts';
import { spawnDetached } from '../system/spawn.ts';
import { isInstalled } from './command.ts';

export const SHELL = ['bash', '-s'];
const MAX_LINE_BYTES = 64 * KIB;

export function requireSsh({ name }: SiteSpec): void {
  if (!isInstalled('ssh'))
    throw usageError(`${name} needs ssh, which is not on the PATH`, 'Install an OpenSSH client.');
}

/** The user's own options come first, since ssh keeps the first value that it is given. */
export function sshTo(host: string, { sshArgs = [] }: Pick<SiteSpec, 'sshArgs'>): string[] {
  const options = ['BatchMode=yes', 'ConnectTimeout=20', 'ServerAliveInterval=15', 'RemoteCommand=none'];
  return ['ssh', ...sshArgs, '-T', ...options.flatMap((option) => ['-o', option]), host];
}

/** Bash reads it whole before it runs any of it, which leaves the rest of its stdin to the script. */
export function asOneCommand(lines: string[]): Buffer {
  return bytesFromText(['{', ...lines, 'exit', '}', ''].join('\n'));
}

export interface ShellEvents {
  /** What it printed that was not meant for Drover. */
  printed: (bytes: Buffer) => void;
  /** From here on, its stdin and stdout are a link. */
  linked?(link: Duplex): void;
}

export class RemoteShell {
  readonly #mark = `drover-${randomUUID()}`;
  readonly #files: string[] = [];

  /** Shell text that receives a file of this host's, into the folder that the shell text `folder` names. */
  receive(file: string, folder: string): string {
    const target = `${folder}/${shellWord(basename(file))}`;
    const ask = this.#say(`send ${this.#files.push(file) - 1}`);
    const write = `umask 077; head -c ${statSync(file).size} >${target}.$$ && chmod u+x ${target}.$$ && mv ${target}.$$ ${target}`;
    return `${ask}; (${write}) || { echo drover: cannot write in ${folder} on "$HOSTNAME" >&2; exit 1; }`;
  }

  /** Shell text after which the link begins. */
  get beginLink(): string {
    return this.#say('link');
  }

  /** It has its own session, so Ctrl-C reaches only Drover. `first` is a script that leads on to a further shell. */
  start(
    argv: string[],
    script: string[],
    { first, ...options }: { cwd: string; env?: NodeJS.ProcessEnv; first?: string[] },
    events: ShellEvents,
  ): ChildProcessWithoutNullStreams {
    const child = spawnDetached([...argv, ...SHELL], options);
    const { stdin, stdout, stderr } = child;
    stdin.write(Buffer.concat([...(first ? [first] : []), script].map(asOneCommand)));
    stderr.on('data', events.printed);
    let rest: Buffer = Buffer.alloc(0);
    const listen = (chunk: Buffer): void => {
      rest = Buffer.concat([rest, chunk]);
      for (let end = rest.indexOf('\n'); end >= 0; end = rest.indexOf('\n')) {
        const line = rest.subarray(0, end + 1);
        const [mark, wish, file] = line.toString().trim().split(' ');
        rest = rest.subarray(end + 1);
        if (mark === this.#mark && wish === 'link') {
          stdout.off('data', listen).pause().unshift(rest);
          return events.linked?.(Duplex.from({ readable: stdout, writable: stdin }));
        }
        if (mark === this.#mark) {
          createReadStream(this.#files[Number(file)] ?? '')
            .on('error', () => stdin.destroy())
            .pipe(stdin, { end: false });
        } else if (line.length > 1) events.printed(line);
      }
      rest = rest.subarray(-MAX_LINE_BYTES);
    };
    stdout.on('data', listen);
    return child;
  }

  /** What came before may have lacked its newline. */
  #say(wish: string): string {
    return `printf '\\n%s\\n' '${this.#mark} ${wish}'`;
  }
}
