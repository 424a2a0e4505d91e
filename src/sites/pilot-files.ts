/**
 * A batch pilot's files as its submit host sees them. If that host cannot see the pool's folder, as when Drover runs
 * on a laptop, they are copied to a folder in the user's home there, and logs are fetched back.
 */
import { basename, join } from 'node:path';
import { MINUTE_MS } from '../model/units.ts';
import { replaceFile } from '../system/files.ts';
import { wordsOfReply } from './command.ts';
import { type LaunchConfig, pilotPath } from './driver.ts';
import type { SubmitHost } from './submit-host.ts';

const TIMEOUT_MS = MINUTE_MS;
const SEND_TIMEOUT_MS = 30 * MINUTE_MS;
const LOG_BYTES = 65_536;

export class PilotFiles {
  readonly #own: LaunchConfig;
  readonly #submitHost: SubmitHost;
  readonly #sent = new Set<string>();
  #there: LaunchConfig | undefined;

  constructor(launch: LaunchConfig, submitHost: SubmitHost) {
    this.#own = launch;
    this.#submitHost = submitHost;
    if (launch.spec.submitHost === undefined) this.#there = launch;
  }

  /** The launch with the paths that the submit host has, or else why that host cannot be asked. */
  async locate(): Promise<LaunchConfig | string> {
    if (this.#there) return this.#there;
    const own = this.#own;
    const reply = await this.#submitHost.run(
      { argv: ['sh', '-c', '[ -e "$0" ] || echo "$HOME"', own.pilotsFolder] },
      TIMEOUT_MS,
    );
    if (reply.status !== 0) return wordsOfReply(reply);
    const home = reply.stdout.trim();
    const pilotsFolder = join(home, '.cache/drover', own.token);
    const moved = (file: string): string => join(pilotsFolder, basename(file));
    this.#there = home
      ? { ...own, pilotsFolder, worker: moved(own.worker), node: own.node && moved(own.node), isCopy: true }
      : own;
    return this.#there;
  }

  /** Gives what went wrong, if anything. */
  async deliver(files: string[]): Promise<string | undefined> {
    if (!this.#there?.isCopy) return undefined;
    const fresh = [this.#own.worker, this.#own.node ?? [], files].flat().filter((file) => !this.#sent.has(file));
    const trouble = await this.#submitHost.send(fresh, this.#there.pilotsFolder, SEND_TIMEOUT_MS);
    if (trouble === undefined) for (const file of fresh) this.#sent.add(file);
    return trouble;
  }

  async fetchLogs(pilots: string[]): Promise<void> {
    const there = pilots.length > 0 ? await this.locate() : '';
    if (typeof there === 'string' || !there.isCopy) return;
    const script = `for log; do tail -c ${LOG_BYTES} "$log" 2>/dev/null | tr -d '\\000'; printf '\\000'; done`;
    const logs = pilots.map((pilot) => pilotPath(there, pilot, 'log'));
    const { status, stdout } = await this.#submitHost.run({ argv: ['sh', '-c', script, 'sh', ...logs] }, TIMEOUT_MS);
    const texts = status === 0 ? stdout.split('\0') : [];
    for (const [index, pilot] of pilots.entries())
      if (texts[index]) replaceFile(pilotPath(this.#own, pilot, 'log'), texts[index]);
  }

  async remove(): Promise<void> {
    // An earlier coordinator may have made the copy.
    const there = await this.locate();
    if (typeof there !== 'string' && there.isCopy)
      await this.#submitHost.run({ argv: ['rm', '-rf', there.pilotsFolder] }, TIMEOUT_MS);
  }
}
