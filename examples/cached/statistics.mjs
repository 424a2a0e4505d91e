import { defineTask } from 'drover';

/** Stands for reading a large file: a chaotic series of 200,000 values. */
function load(seed) {
  const series = new Float64Array(200_000);
  for (let index = 0, x = 1 / (seed + 2); index < series.length; index++) series[index] = x = 3.99 * x * (1 - x);
  return series;
}

const average = (series) => series.reduce((sum, x) => sum + x) / series.length;

const analysis = (compute) =>
  defineTask(import.meta.url, {
    async run(seed, { cache }) {
      const loaded = !cache.has(seed);
      return { value: compute(await cache.remember(seed, () => load(seed))), loaded };
    },
  });

export const mean = analysis(average);
export const spread = analysis((series) => Math.sqrt(average(series.map((x) => x * x)) - average(series) ** 2));
