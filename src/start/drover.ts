/** The command's entry point. The build puts a line of bash above it, which notes the limit on open files. */
import { runCompiled } from './compiled.ts';

const [, , command, ...args] = process.argv;
runCompiled('cli.cjs', command === 'run' && !args.some((arg) => /^(?:-h|--help|--dry-run|--detach|--pool)/.test(arg)));
