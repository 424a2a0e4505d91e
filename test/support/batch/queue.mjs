// The queue behind the stand-ins for PBS, Torque and LSF. A job is a file, and a process of its own runs its script.
import { spawn } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const FOLDER = join(process.env.TEST_BOX, 'batch');
const fileOf = (key) => join(FOLDER, `${key}.job`);
fs.mkdirSync(FOLDER, { recursive: true });

/** Tests make the system misbehave by creating these files. */
export const isSet = (name) => fs.existsSync(join(FOLDER, name));
export const isLive = ({ state }) => state !== 'ended';

export function jobs() {
  const names = fs.readdirSync(FOLDER).filter((name) => name.endsWith('.job'));
  return names.map((name) => JSON.parse(fs.readFileSync(join(FOLDER, name), 'utf8')));
}

function save(job) {
  fs.writeFileSync(`${fileOf(job.key)}.${process.pid}`, JSON.stringify(job));
  fs.renameSync(`${fileOf(job.key)}.${process.pid}`, fileOf(job.key));
}

function nextNumber(first) {
  for (let number = first; ; number++) {
    if (fs.mkdirSync(join(FOLDER, String(number)), { recursive: true })) return number;
  }
}

/** `signals` has, for `cancel` and `walltime`, each signal with the seconds after which it is sent. */
export function submit({ first, size, script, envOf, ...job }) {
  const number = nextNumber(first);
  const spooled = join(FOLDER, String(number), 'script');
  fs.writeFileSync(spooled, script);
  for (const index of size ? Array.from({ length: size }, (_, at) => at + 1) : [null]) {
    const key = `${number}-${index}`;
    save({ ...job, key, number, index, spooled, env: envOf(number, index) });
    if (job.state === 'running' || job.state === 'dependent')
      spawn(process.execPath, [fileURLToPath(import.meta.url), key], { detached: true, stdio: 'ignore' }).unref();
  }
  return number;
}

export function cancel(job) {
  if (job.state === 'running' || job.state === 'dependent') fs.writeFileSync(`${fileOf(job.key)}.cancel`, '');
  else save({ ...job, state: 'ended' });
}

function run(job) {
  const child = spawn('bash', [job.spooled], { cwd: job.cwd, env: job.env, detached: true, stdio: 'ignore' });
  const startedAtMs = Date.now();
  let cause;
  const kill = (signal) => spawn('kill', [`-${signal}`, '--', `-${child.pid}`], { stdio: 'ignore' });
  setInterval(() => {
    if (cause) return;
    if (fs.existsSync(`${fileOf(job.key)}.cancel`)) cause = 'cancel';
    else if (Date.now() > startedAtMs + job.seconds * 1000) cause = 'walltime';
    for (const [signal, seconds] of Object.entries(job.signals[cause] ?? {})) setTimeout(kill, seconds * 1000, signal);
  }, 50);
  child.on('exit', (code) => {
    save({ ...job, state: 'ended', cause, code });
    process.exit();
  });
}

/** A job that is `dependent` waits until the one numbered `after` has ended. */
function start(key) {
  const job = JSON.parse(fs.readFileSync(fileOf(key), 'utf8'));
  if (!isLive(job) || fs.existsSync(`${fileOf(key)}.cancel`)) return save({ ...job, state: 'ended' });
  if (jobs().some((other) => other.number === job.after && isLive(other))) return setTimeout(start, 100, key);
  save({ ...job, state: 'running' });
  return run(job);
}

if (process.argv[1] === fileURLToPath(import.meta.url)) start(process.argv[2]);

export function reply(status, stdout = '', stderr = '') {
  fs.writeSync(1, stdout && `${stdout}\n`);
  fs.writeSync(2, stderr && `${stderr}\n`);
  process.exit(status);
}

/** Options in the order given, and the other words. `flags` are the options that take no value. */
export function parse(args, flags) {
  const [options, words] = [[], []];
  for (let at = 0; at < args.length; at++) {
    if (!args[at].startsWith('-')) words.push(args[at]);
    else options.push([args[at], flags.includes(args[at]) ? true : args[++at]]);
  }
  return { words, options, last: Object.fromEntries(options) };
}

export function directives(script, prefix) {
  return script.split('\n').flatMap((line) => (line.startsWith(prefix) ? line.split(/\s+/).slice(1) : []));
}

export const secondsOf = (clock) => clock.split(':').reduce((sum, part) => sum * 60 + Number(part), 0);
