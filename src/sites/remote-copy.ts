/**
 * Makes a batch pilot's files visible to the submit host. If that host cannot see the pool's folder, as when Drover
 * runs on a laptop, the files are copied to a folder in the user's home there, and logs are fetched back.
 */
import { basename, join } from 'node:path';
import { MINUTE_MS } from '../model/units.ts';
import { replaceFile } from '../system/files.ts';
import { describeResult } from './command.ts';
import { type LaunchConfig, pilotPath } from './launch-config.ts';
import type { SubmitHost } from './submit-host.ts';

const TIMEOUT_MS = MINUTE_MS;
const SEND_TIMEOUT_MS = 30 * MINUTE_MS;
const LOG_BYTES = 65_536;

export class RemoteCopy {
  readonly #local: LaunchConfig;
  readonly #submitHost: SubmitHost;
  readonly #sent = new Set<string>();
  #onSubmitHost: LaunchConfig | undefined;

  constructor(launch: LaunchConfig, submitHost: SubmitHost) {
    this.#local = launch;
    this.#submitHost = submitHost;
    if (launch.spec.submitHost === undefined) this.#onSubmitHost = launch;
  }

  /** Gives the launch with the paths that the submit host has, or else the reason why that host cannot be asked. */
  async locate(): Promise<LaunchConfig | string> {
    if (this.#onSubmitHost) return this.#onSubmitHost;
    const local = this.#local;
    const argv = ['sh', '-c', '[ -e "$0" ] || echo "$HOME"', local.pilotsFolder];
    const result = await this.#submitHost.run({ argv }, TIMEOUT_MS);
    if (result.status !== 0) return describeResult(result);
    const home = result.stdout.trim();
    const pilotsFolder = join(home, '.cache/drover', local.token);
    const moved = (file: string): string => join(pilotsFolder, basename(file));
    const copies = { pilotsFolder, worker: moved(local.worker), node: local.node && moved(local.node) };
    this.#onSubmitHost = home ? { ...local, ...copies, usesRemoteCopy: true } : local;
    return this.#onSubmitHost;
  }

  /** Gives what went wrong, if anything. */
  async upload(files: string[]): Promise<string | undefined> {
    if (!this.#onSubmitHost?.usesRemoteCopy) return undefined;
    const fresh = [this.#local.worker, this.#local.node ?? [], files].flat().filter((file) => !this.#sent.has(file));
    const failure = await this.#submitHost.upload(fresh, this.#onSubmitHost.pilotsFolder, SEND_TIMEOUT_MS);
    if (failure === undefined) for (const file of fresh) this.#sent.add(file);
    return failure;
  }

  async fetchLogs(pilots: string[]): Promise<void> {
    const remote = pilots.length > 0 ? await this.locate() : '';
    if (typeof remote === 'string' || !remote.usesRemoteCopy) return;
    const script = `for log; do tail -c ${LOG_BYTES} "$log" 2>/dev/null | tr -d '\\000'; printf '\\000'; done`;
    const logs = pilots.map((pilot) => pilotPath(remote, pilot, 'log'));
    const { status, stdout } = await this.#submitHost.run({ argv: ['sh', '-c', script, 'sh', ...logs] }, TIMEOUT_MS);
    const texts = status === 0 ? stdout.split('\0') : [];
    for (const [index, pilot] of pilots.entries())
      if (texts[index]) replaceFile(pilotPath(this.#local, pilot, 'log'), texts[index]);
  }

  async remove(): Promise<void> {
    // An earlier coordinator may have made the copy.
    const remote = await this.locate();
    if (typeof remote !== 'string' && remote.usesRemoteCopy)
      await this.#submitHost.run({ argv: ['rm', '-rf', remote.pilotsFolder] }, TIMEOUT_MS);
  }
}
