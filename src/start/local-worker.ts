/** Starts the worker where Drover is installed. Any other host gets the bundle alone. */
import { runCompiled } from './compiled.ts';

runCompiled('worker.cjs', process.argv.includes('--pipes'));
