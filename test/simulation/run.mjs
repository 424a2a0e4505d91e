// npm run simulate -- FIRST [COUNT]. One seed prints all that happens in it. More print a line for each that fails.
import { loadSimulator } from './bundle.mjs';

// Reading a trace through `head` is no error.
process.stdout.on('error', () => process.exit());
const [first = 0, count = 1] = process.argv.slice(2).map(Number);
const simulate = await loadSimulator();
const totals = { seeds: 0, failed: 0, events: 0 };
for (let seed = first; seed < first + count; seed++) {
  const { kind, checker, message, counts, events, trace } = await simulate(seed, count === 1 ? console.log : undefined);
  if (checker) console.log(`seed ${seed} (${kind}): ${checker}: ${message}`);
  for (const [name, more] of Object.entries({ seeds: 1, failed: Number(Boolean(checker)), events, ...counts }))
    totals[name] = (totals[name] ?? 0) + more;
  totals.lastTrace = trace;
}
console.log(JSON.stringify(totals));
process.exitCode = Number(totals.failed > 0);
