// The cases for the Python package. BENCH_PYTHON names a Python that has cloudpickle, NumPy and the peers.
import { fileURLToPath } from 'node:url';
import { folder, median, program, race, ratio, works } from './harness.mjs';

const PYTHON = process.env.BENCH_PYTHON ?? 'python3';
const PACKAGE = fileURLToPath(new URL('../python', import.meta.url));
/** An installed package has its compiled code beside it, and the checkout's is kept in the benchmark's folder. */
const python = `env -u PYTHONDONTWRITEBYTECODE PYTHONPYCACHEPREFIX='${folder}/pycache' PYTHONPATH='${PACKAGE}' ${PYTHON}`;
/** Ray gets a network of its own, which has nothing but loopback. */
const ISOLATED = `unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' -`;

const CONTENDERS = {
  Drover: { word: 'drover', modules: 'cloudpickle, numpy' },
  ProcessPoolExecutor: { word: 'executor', modules: 'numpy' },
  Dask: { word: 'dask', modules: 'distributed' },
  Parsl: { word: 'parsl', modules: 'parsl' },
  Ray: { word: 'ray', modules: 'ray', prefix: ISOLATED },
};

/** `counts` has the number of calls for each contender. Gives the median of each line that each one prints. */
async function measure(mode, counts) {
  const names = Object.keys(counts);
  const command = (name) => `${CONTENDERS[name].prefix ?? ''} ${python}`;
  const absent = names.find((name) => !works(`${command(name)} -c 'import ${CONTENDERS[name].modules}'`));
  if (absent) return { skipped: `${PYTHON} cannot import ${CONTENDERS[absent].modules}; BENCH_PYTHON names another` };
  const scripts = names.map(
    (name) => `${command(name)} ${program('peers.py')} ${CONTENDERS[name].word} ${mode} ${counts[name]}`,
  );
  return { figures: await readFigures(scripts) };
}

async function readFigures(scripts, rounds) {
  const printed = scripts.map(() => []);
  const contend = (script, index) => ({ script, check: (stdout) => printed[index].push(stdout.trim().split('\n')) });
  await race(scripts.map(contend), rounds);
  return printed.map((all) => all[0].map((_, line) => median(all.map((lines) => Number(lines[line])))));
}

const beside = (peer, mode, count, peerCount, target) => async () => {
  const { skipped, figures } = await measure(mode, { Drover: count, [peer]: peerCount });
  return skipped ? { skipped } : ratio(peer, [count, figures[0][0] / 1000], [peerCount, figures[1][0] / 1000], target);
};

async function call() {
  const { skipped, figures } = await measure('single', { Drover: 3000, Parsl: 1000, Ray: 3000 });
  if (skipped) return { skipped };
  const [drover, parsl, ray] = figures.map(([ms]) => ms);
  return {
    drover: `${drover.toFixed(2)} ms`,
    peer: `Parsl ${parsl.toFixed(2)} ms, Ray ${ray.toFixed(2)} ms`,
    figure: `${(drover / Math.min(parsl, ray)).toFixed(2)} of the faster's time`,
    target: 'under 1',
    met: drover < Math.min(parsl, ray),
  };
}

/** 512 arrays of 4 MiB are 2 GiB in each direction. */
async function arrays() {
  const count = 512;
  const { skipped, figures } = await measure('arrays', { Drover: count, ProcessPoolExecutor: count });
  if (skipped) return { skipped };
  const [[ms, peakMb], [peerMs]] = figures;
  const { figure, met, ...rates } = ratio('ProcessPoolExecutor', [count, ms / 1000], [count, peerMs / 1000], 0.5);
  const target = 'at least 0.5, under 300 MB';
  return { ...rates, figure: `${figure}, in ${Math.round(peakMb)} MB`, target, met: met && peakMb < 300 };
}

async function start() {
  if (!works(`${python} -c 'import cloudpickle'`)) return { skipped: `${PYTHON} has no cloudpickle` };
  const scripts = ['drover', 'executor'].map((word) => `${python} ${program('first_result.py')} ${word}`);
  const [drover, peer] = (await readFigures(scripts, 11)).map(([ms]) => ms / 1000);
  const figure = `${drover.toFixed(2)} s`;
  return {
    drover: figure,
    peer: `ProcessPoolExecutor ${peer.toFixed(2)} s`,
    figure,
    target: 'under 0.6 s',
    met: drover < 0.6,
  };
}

export const PYTHON_CASES = {
  'py-map': beside('ProcessPoolExecutor', 'many', 200_000, 30_000, 5),
  'py-submit': beside('ProcessPoolExecutor', 'submit', 100_000, 30_000, 2),
  'py-dask': beside('Dask', 'many', 200_000, 5000, 30),
  'py-parsl': beside('Parsl', 'many', 200_000, 10_000, 30),
  'py-ray': beside('Ray', 'many', 200_000, 10_000, 30),
  'py-call': call,
  'py-arrays': arrays,
  'py-start': start,
};
