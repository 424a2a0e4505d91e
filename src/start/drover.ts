#!/usr/bin/env node
import { runCompiled } from './compiled.ts';

const [, , command, ...args] = process.argv;
runCompiled('cli.cjs', command === 'run' && !args.some((arg) => /^(?:-h|--help|--dry-run|--detach|--pool)/.test(arg)));
