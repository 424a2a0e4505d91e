// The real scheduler, with its whole state checked after each step.
import { step as realStep } from '../../../src/scheduler/step.ts';
import { validateState } from '../../scheduler/validate-state.ts';
import { world } from '../world.ts';

export * from '../../../src/scheduler/step.ts';

export function step(state, events, nowMs, query) {
  const effects = realStep(state, events, nowMs, query);
  try {
    validateState(state);
  } catch (error) {
    world.check(false, "the scheduler's state is consistent", () => error.message);
  }
  return effects;
}
