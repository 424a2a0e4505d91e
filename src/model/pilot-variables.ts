/** The variable that marks every process of a pilot, so that they can be found when it ends. */
export const PILOT_VARIABLE = 'DROVER_PILOT';

/** Holds NODE_EXTRA_CA_CERTS while a worker starts: Node is slow to load them, and only tasks may need them. */
export const CA_CERTS_VARIABLE = 'DROVER_CA_CERTS';

/** Holds `ulimit -Sn` as it was before Node started, since Node raises it. Tasks get that limit back. */
export const OPEN_FILES_VARIABLE = 'DROVER_OPEN_FILES';

/** PBS and HTCondor set these to all of a job's CPUs, which each of its tasks would then use. */
export const THREAD_COUNT_VARIABLES = [
  ...['OMP', 'MKL', 'OPENBLAS', 'NUMEXPR', 'JULIA', 'CUBACORES', 'TF'].map((name) => `${name}_NUM_THREADS`),
  'GOMAXPROCS',
  'ROOT_MAX_THREADS',
];
/** Holds the count that they had before `--setup`, by which a worker knows that it is not the user's. */
export const BATCH_THREADS_VARIABLE = 'DROVER_BATCH_THREADS';
