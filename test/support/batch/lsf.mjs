// bsub, bjobs and bkill, with the words and statuses of OpenLava 4.0 and, where they are known, of LSF 10.
import { readFileSync } from 'node:fs';
import { cancel, directives, isLive, isSet, jobs, parse, reply, secondsOf, submit } from './queue.mjs';

const [, program, ...args] = process.argv.slice(2);
const idOf = ({ number, index }) => (index === null ? String(number) : `${number}[${index}]`);
const refuse = (why) => reply(255, '', `${why}. Job not submitted.`);

function bsub() {
  const [path] = parse(args, ['-H']).words;
  if (isSet('no-stdin') && !path) refuse('Batch scripts on stdin are not accepted here');
  const script = readFileSync(path ?? 0, 'utf8');
  const { last } = parse([...(path ? [] : directives(script, '#BSUB')), ...args], ['-H']);
  const [, name, size = 0] = /^([^[]+)(?:\[1-(\d+)\])?$/.exec(last['-J']);
  const cpus = Number(last['-n'] ?? 1);
  if (![undefined, 'never'].includes(last['-q'])) refuse(`${last['-q']}: No such queue`);
  if (cpus > 16) refuse('Too many processors requested');
  if (!/^(?:\d+:)?\d+$/.test(last['-W'])) refuse(`${last['-W']}: Bad RUNLIMIT specification`);
  if (isSet('limit') && jobs().filter(isLive).length + Number(size || 1) > 1) {
    reply(255, '', 'Group <resUsers>: Pending job threshold reached. Retrying in 60 seconds...');
  }
  const after = /^ended\((\d+)\)$/.exec(last['-w'])?.[1];
  const number = submit({
    first: 101,
    size: Number(size),
    script,
    name,
    state: last['-H'] ? 'held' : last['-q'] ? 'queued' : after ? 'dependent' : 'running',
    after: after && Number(after),
    seconds: secondsOf(`${last['-W']}:0`),
    signals: { cancel: { INT: 0, TERM: 10, KILL: 20 }, walltime: { USR2: 0, INT: 600 } },
    cwd: process.cwd(),
    envOf: (id, index) => ({
      ...process.env,
      LSB_JOBID: id,
      LSB_JOBINDEX: index ?? 0,
      LSB_MCPU_HOSTS: `node1 ${cpus} `,
    }),
  });
  if (process.env.BSUB_QUIET) reply(0);
  reply(0, `Job is submitted to <2026> project.\nJob <${number}> is submitted to default queue <normal>.`);
}

function bjobs() {
  const ids = parse(args, ['-a', '-w', '-p']).words;
  const rows = jobs()
    .filter(({ number }) => ids.length === 0 || ids.includes(String(number)))
    .map(({ number, index, name, state, code }) => {
      const stat = { running: 'RUN', held: 'PSUSP', ended: code === 0 ? 'DONE' : 'EXIT' }[state] ?? 'PEND';
      return `${number}     alice   ${stat}   normal     node1       ${state === 'running' ? 'node1' : '   -'}       ${name}${index ? `[${index}]` : ''}     Dec 25 16:17`;
    });
  if (rows.length === 0) reply(255, '', ids.map((id) => `Job <${id}> is not found`).join('\n') || 'No job found');
  reply(0, ['JOBID   USER    STAT  QUEUE      FROM_HOST   EXEC_HOST   JOB_NAME   SUBMIT_TIME', ...rows].join('\n'));
}

function bkill() {
  const asked = jobs().filter((job) => args.includes(idOf(job)));
  const [live, ended] = [asked.filter(isLive), asked.filter((job) => !isLive(job))];
  live.forEach(cancel);
  reply(
    ended.length > 0 ? 255 : 0,
    live.map((job) => `Job <${idOf(job)}> is being terminated`).join('\n'),
    ended.map((job) => `Job <${idOf(job)}>: Job has already finished`).join('\n'),
  );
}

if (!isSet('down')) ({ bsub, bjobs, bkill })[program]();
else if (process.env.LSB_NTRIES)
  reply(255, '', `Connection refused by server${program === 'bsub' ? '. Job not submitted.' : ''}`);
else setInterval(() => console.error('batch system daemon not responding ... still trying'), 1000);
