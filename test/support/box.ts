// A folder with its own DROVER_HOME, in which tests type the built command.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { test as base } from 'vitest';
import { readIfExists } from '../../src/system/files.ts';
import { listProcesses, trySignal } from '../../src/system/processes.ts';

export const ROOT = join(import.meta.dirname, '../..');
/** The Python package is tested with these two. All other tests use the `python3` on the PATH. */
export const PYTHON = process.env.DROVER_TEST_PYTHON ?? 'python3';
export const OLD_PYTHON = process.env.DROVER_TEST_OLD_PYTHON ?? 'python3.9';
const PATIENCE_MS = 120_000;

/** Shell text with which a task waits until the test has made a file. */
export const gate = (file = 'go') => `until [ -e ${file} ]; do sleep 0.05; done`;
export const lines = (text) => text.split('\n').filter(Boolean);
export const numbers = (count) => Array.from({ length: count }, (_, index) => String(index + 1));
export const byNumber = (a, b) => Number.parseInt(a) - Number.parseInt(b);

/** Waits for something to become true, and returns it. A look that is costly is taken less often. */
export async function until(look) {
  for (const since = Date.now(); Date.now() - since < PATIENCE_MS; ) {
    const beganAt = Date.now();
    const found = await look();
    if (found) return found;
    await sleep(Math.min(300, Math.max(25, Date.now() - beganAt)));
  }
  throw new Error(`it never came true: ${look}`);
}

export const poolScript = (options, body, imports = '') => `
import * as fs from 'node:fs';
import { openPool, shell, TaskError } from 'drover';
${imports}
const range = (count) => Array.from({ length: count }, (_, index) => index);
const until = async (look) => { while (!(await look())) await new Promise((done) => setTimeout(done, 20)); };
const all = async (stream) => { const records = []; for await (const record of stream) records.push(record); return records.sort((a, b) => a.task - b.task); };
const failure = (promise) => promise.then(() => 'it succeeded', (error) => error.message);
const pool = await openPool(${JSON.stringify(options)});
console.log(JSON.stringify((await (async () => { ${body} })()) ?? null));
await pool.close();`;

const NEEDS = {
  slurm: [
    '[ -n "$SLURM_CONF" ] && scontrol show config | grep -q "^ClusterName *= testbed"',
    'the Slurm testbed is down: see testbeds/slurm',
  ],
  htcondor: [
    '[[ $CONDOR_CONFIG == */testbeds/* ]] && condor_status -af Name | grep -q .',
    'the HTCondor testbed is down: see testbeds/htcondor',
  ],
  sge: [
    '[[ $SGE_ROOT == */testbeds/* ]] && qconf -sq never.q',
    'the Grid Engine testbed is down: see testbeds/gridengine',
  ],
  sshd: [
    '[ -n "$TESTBED_SSH_CONFIG" ] && ssh -n -F "$TESTBED_SSH_CONFIG" node1 true',
    'the sshd testbed is down: see testbeds/sshd',
  ],
  docker: [
    '[ -n "$TESTBED_DOCKER_IMAGE" ] && docker image inspect "$TESTBED_DOCKER_IMAGE"',
    'the Docker testbed is down: see testbeds/docker',
  ],
  kubernetes: [
    '[[ $KUBECONFIG == */testbeds/* ]] && kubectl get --raw /readyz',
    'the Kubernetes testbed is down: see testbeds/kubernetes',
  ],
  bwa: ['command -v bwa && command -v samtools', 'bwa and samtools are not installed'],
  redis: ['command -v redis-server', 'redis-server is not installed'],
  chromium: ['command -v chromium', 'Chromium is not installed'],
  prometheus: ['command -v prometheus && command -v promtool', 'Prometheus is not installed'],
  parallel: ['parallel --version | grep -q GNU', 'GNU parallel is not installed'],
  memoryCgroup: [
    'test -w "/sys/fs/cgroup/memory$(sed -n "s/^[0-9]*:memory://p" /proc/self/cgroup)/tasks"',
    'a memory cgroup of version 1 cannot be made',
  ],
  ipv6: ['grep -q ^0*1 /proc/net/if_inet6', 'loopback has no IPv6 address'],
  numpy: ['python3 -c "import numpy"', 'Python with NumPy is not installed'],
  pandas: ['/usr/bin/python3 -c "import pandas"', "the system's Python has no pandas"],
  pytest: [
    `${PYTHON} -c "import cloudpickle, pytest"`,
    `${PYTHON} lacks cloudpickle or pytest: see .ci/python-environments`,
  ],
  pythonLibraries: [
    `${PYTHON} -c "import cloudpickle, dask, optuna, pandas, sklearn"`,
    `${PYTHON} lacks cloudpickle, Dask, Optuna, pandas or scikit-learn: see .ci/python-environments`,
  ],
  oldPython: [
    `${OLD_PYTHON} -c "import cloudpickle, pytest"`,
    'there is no Python 3.9 with cloudpickle and pytest: see .ci/python-environments',
  ],
  condaPack: [
    `${PYTHON} -c "import conda_pack" && ${OLD_PYTHON} -c "import os, sys; os.stat(sys.prefix + '/conda-meta')"`,
    'there is no conda-pack, or no environment to pack: see .ci/python-environments',
  ],
  rattlerBuild: [
    'command -v rattler-build && command -v micromamba',
    'rattler-build or micromamba is not installed: see .ci/python-environments',
  ],
  standaloneNode: [
    `node -e 'process.exit(Number(process.config.variables.node_shared))'`,
    "this Node needs its shared libraries, unlike nodejs.org's",
  ],

  pythonHeaders: [
    'echo "#include <Python.h>" | gcc -E $(python3-config --includes) -',
    "gcc or Python's headers are not installed",
  ],
  R: ['Rscript -e "library(jsonlite)"', 'R with jsonlite is not installed'],
  ruff: ['command -v ruff', 'ruff is not installed'],
  mypy: ['command -v mypy', 'mypy is not installed'],
  nftables: ['command -v nft', 'nftables is not installed'],
  twoCpus: ['[ $(env -u OMP_NUM_THREADS nproc) -ge 2 ]', 'there is only one CPU'],
  bash: ['true', ''],
  zsh: ['command -v zsh', 'zsh is not installed'],
  fish: ['command -v fish', 'fish is not installed'],
  man: ['man --version | grep -q "^man [0-9]"', 'man-db is not installed'],
  tmux: ['command -v tmux', 'tmux is not installed'],
  strace: ['strace -o /dev/null true', 'strace is not installed, or cannot trace'],
  bindfs: ['command -v bindfs && test -w /dev/fuse', 'bindfs is not installed, or FUSE cannot be used'],
  exfat: [
    'command -v mkfs.exfat && command -v mount.exfat-fuse && test -w /dev/fuse && losetup -f',
    'exfat-fuse or exfatprogs is not installed, or cannot be used',
  ],
  openMpi: ['command -v mpicc.openmpi && command -v mpirun.openmpi', "the system's Open MPI is not installed"],
  condaMpi: [
    'test -x "$DROVER_TEST_OPEN_MPI/bin/mpirun" -a -x "$DROVER_TEST_MPICH/bin/mpiexec"',
    'there is no Open MPI 5 or no MPICH: see .ci/mpi-environments',
  ],
  sshdProgram: ['test -x /usr/sbin/sshd', 'the OpenSSH server is not installed'],
  namespaces: ['unshare --uts --mount true', 'namespaces need root'],
};
const found = new Map();

export class Box {
  folder = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'drover-test-')));
  home = join(this.folder, 'home');
  env = {
    ...process.env,
    PATH: `${join(this.folder, 'bin')}:${process.env.PATH}`,
    DROVER_HOME: this.home,
    DROVER_BIND: '127.0.0.1',
    PARALLEL_HOME: join(this.folder, 'parallel'),
    XDG_CONFIG_HOME: join(this.folder, 'config'),
    TEST_BOX: this.folder,
    TMPDIR: this.folder,
    LC_ALL: 'C.UTF-8',
    // With it, each Node takes several times as long to start.
    NODE_EXTRA_CA_CERTS: undefined,
  };
  #skip;

  constructor(skip) {
    this.#skip = skip;
    fs.mkdirSync(this.path('bin'));
    fs.symlinkSync(join(ROOT, 'dist/drover.cjs'), this.path('bin/drover'));
  }

  needs(what) {
    const [probe, reason] = NEEDS[what];
    if (!found.has(what)) found.set(what, spawnSync('bash', ['-c', probe], { env: this.env }).status === 0);
    if (found.get(what)) return;
    if (process.env.DROVER_TEST_NO_SKIPS) throw new Error(`this test may not be skipped, but ${reason}`);
    this.#skip(reason);
  }

  path(name) {
    return join(this.folder, name);
  }

  write(name, content = '', mode = 0o644) {
    fs.mkdirSync(dirname(this.path(name)), { recursive: true });
    fs.writeFileSync(this.path(name), content, { mode });
  }

  /** An empty text if the file is not there. */
  read(name) {
    return fs.existsSync(this.path(name)) ? fs.readFileSync(this.path(name), 'utf8') : '';
  }

  lines(name) {
    return lines(this.read(name));
  }

  /** Writes a script that can import 'drover', and returns the shell text that runs it. */
  program(source, name = 'main.mjs') {
    if (!fs.existsSync(this.path('node_modules/drover'))) {
      fs.mkdirSync(this.path('node_modules'), { recursive: true });
      fs.symlinkSync(ROOT, this.path('node_modules/drover'));
    }
    this.write(name, source);
    return `exec node ${name.endsWith('ts') ? `--import ${ROOT}/node_modules/tsx/dist/loader.mjs ` : ''}${name}`;
  }

  /** Runs the body of a function with an open `pool`, in a script of its own, and gives what it returns. */
  async withPool(options, body, imports = '') {
    const stdout = await this.out(this.program(poolScript(options, body, imports)));
    return JSON.parse(stdout);
  }

  /** Puts a script first on the PATH. In it, `real` is the program that it stands in for. */
  standIn(name, script) {
    const real = spawnSync('bash', ['-c', `PATH=\${PATH#*:} command -v ${name}`], {
      encoding: 'utf8',
      env: this.env,
    }).stdout.trim();
    this.write(`bin/${name}`, `#!/bin/bash\ncd "$TEST_BOX"\nreal() { ${real || 'false'} "$@"; }\n${script}\n`, 0o755);
  }

  /** Starts bash text in a process group of its own. With `exec`, `pid` is that of drover. */
  start(script) {
    const child = spawn('bash', ['--norc', '-c', script], { cwd: this.folder, env: this.env, detached: true });
    const [out, err] = [[], []];
    child.stdout.on('data', (chunk) => out.push(chunk));
    child.stderr.on('data', (chunk) => err.push(chunk));
    child.stdin.on('error', () => {});
    const sofar = () => ({
      bytes: Buffer.concat(out),
      stdout: Buffer.concat(out).toString(),
      stderr: Buffer.concat(err).toString(),
    });
    const ended = once(child, 'close').then(([status]) => ({ ...sofar(), status }));
    const kill = (name) => {
      process.kill(-Number(child.pid), name);
      return ended;
    };
    return { pid: child.pid, stdin: child.stdin, sofar, ended, kill };
  }

  sh(script, input = '') {
    const { stdin, ended } = this.start(script);
    stdin.end(input);
    return ended;
  }

  /** The stdout of a script that must succeed. */
  async out(script, input) {
    const { status, stdout, stderr } = await this.sh(script, input);
    if (status !== 0) throw new Error(`status ${status} from: ${script}\n${stderr}`);
    return stdout;
  }

  /** Undefined if there is no such run yet. */
  async status(name = '') {
    const { status, stdout } = await this.sh(`drover status --json ${name}`);
    return status === 0 ? JSON.parse(stdout) : undefined;
  }

  untilStatus(holds, name = '') {
    return until(async () => {
      const status = await this.status(name);
      return status && holds(status) && status;
    });
  }

  async records(name = '') {
    return lines(await this.out(`drover results --json ${name}`)).map((line) => JSON.parse(line));
  }

  /** The live processes that came from this box. */
  processes() {
    return listProcesses(new Set(), PATIENCE_MS)
      .filter(({ environment }) => environment.includes(`\0TEST_BOX=${this.folder}\0`))
      .map(({ pid }) => ({ pid, command: readIfExists(`/proc/${pid}/cmdline`)?.replaceAll('\0', ' ') ?? '' }));
  }

  untilNoProcesses() {
    return until(() => this.processes().length === 0);
  }

  /** The ids of this box's jobs in Slurm's queue. */
  async jobs(states = 'PD,R,CF,CG') {
    const all = lines(await this.out(`PATH=\${PATH#*:} squeue -h -r -t ${states} -o '%i %o'`));
    return all.filter((line) => line.includes(this.home)).map((line) => line.split(' ')[0]);
  }

  async remove() {
    // Those that are killed last may start others first, or leave some frozen.
    await until(() => this.processes().filter(({ pid }) => trySignal(pid, 'SIGKILL')).length === 0);
    if (found.get('slurm')) spawnSync('scancel', await this.jobs());
    if (found.get('htcondor')) spawnSync('condor_rm', ['-constraint', `regexp("^${this.home}/", Cmd)`]);
    fs.rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 });
  }
}

export const test = base.extend({
  async box({ skip }, use) {
    const box = new Box(skip);
    await use(box);
    await box.remove();
  },
});
