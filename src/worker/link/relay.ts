/** With `--connect attach`, the worker waits on a socket that only its user can reach, and a relay leads to it. */
import { once } from 'node:events';
import { mkdirSync, openSync, writeFileSync } from 'node:fs';
import { connect, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { RELAY_FILE } from '../../model/access.ts';
import { shellWord } from '../../model/quote.ts';
import { OWNER_ONLY_FOLDER } from '../../system/files.ts';
import { HAS_PROC } from '../../system/processes.ts';

/** The path of a socket may have only about 100 bytes, which a scratch folder's can exceed. */
function buildSocketPath(folder: string): string {
  return join(HAS_PROC ? `/proc/self/fd/${openSync(folder, 'r')}` : folder, 'link');
}

export async function listenForRelays(folder: string, accept: (socket: Socket) => void): Promise<void> {
  mkdirSync(folder, { mode: OWNER_ONLY_FOLDER });
  await once(createServer(accept).listen(buildSocketPath(folder)), 'listening');
  const relay = [process.execPath, process.argv[1] ?? '', '--relay', folder].map(shellWord).join(' ');
  writeFileSync(join(folder, RELAY_FILE), `unset NODE_OPTIONS NODE_EXTRA_CA_CERTS; exec ${relay}\n`);
}

export async function relayTo(folder: string): Promise<void> {
  const socket = connect(buildSocketPath(folder));
  process.stdin.pipe(socket).pipe(process.stdout);
  await once(socket, 'close');
  await new Promise((resolve) => process.stdout.write('', resolve));
}
