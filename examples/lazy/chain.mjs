import { defineTask } from 'drover';

/** The length of a number's Collatz chain. A long one hands itself back half way, and goes on in any slot. */
export default defineTask(import.meta.url, {
  setup: ({ stepsPerAttempt }) => ({ stepsPerAttempt }),
  run(start, { state, resumed, suspend }) {
    let { value, steps } = resumed ?? { value: start, steps: 0 };
    for (const last = steps + state.stepsPerAttempt; value > 1; steps++) {
      if (steps === last) return suspend({ value, steps });
      value = value % 2 === 0 ? value / 2 : 3 * value + 1;
    }
    return steps;
  },
});
