import * as fc from 'fast-check';

export const SEED = Number(process.env.DROVER_TEST_SEED ?? 1);

fc.configureGlobal({ seed: SEED });
