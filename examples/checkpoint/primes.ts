// Counts the primes below a limit, in steps. Stop it with Ctrl-C and type the line again: it goes on from its last step.
//
//   drover run --name primes --function primes.ts ::: 20000000
import { defineTask, type TaskContext } from 'drover';

interface Progress {
  next: number;
  primes: number;
}

const STEP = 500_000;

function isPrime(candidate: number): boolean {
  for (let divisor = 2; divisor * divisor <= candidate; divisor++) if (candidate % divisor === 0) return false;
  return true;
}

export default defineTask(import.meta.url, {
  async run(limit: string, { resumed, checkpoint, suspend, signal }: TaskContext<undefined, Progress>) {
    let { next, primes } = resumed ?? { next: 2, primes: 0 };
    if (resumed) console.log(`going on from ${next}`);
    while (next < Number(limit)) {
      if (signal.aborted) return suspend({ next, primes });
      for (const end = Math.min(next + STEP, Number(limit)); next < end; next++) if (isPrime(next)) primes++;
      await checkpoint({ next, primes });
    }
    return primes;
  },
});
