/** The command's entry point. The build puts a line of bash above it, which notes the limit on open files. */
import { runCompiled } from './compiled.ts';

const [, , command, ...args] = process.argv;
const isPlain = !args.some((arg) => /^(?:-h|--help|--dry-run|--detach|--pool)/.test(arg));
if (command === 'rpc') runCompiled('cli.cjs', isPlain, command);
else runCompiled('cli.cjs', isPlain && command === 'run');
