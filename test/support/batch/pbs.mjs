// qsub, qstat, qselect and qdel, with the words and statuses of OpenPBS 23.06 or Torque 6.1.
import { readFileSync, writeFileSync } from 'node:fs';
import { cancel, directives, isLive, isSet, jobs, parse, reply, secondsOf, submit } from './queue.mjs';

const [system, program, ...args] = process.argv.slice(2);
const torque = system === 'torque';
const either = (pbs, other) => (torque ? other : pbs);
const idOf = ({ number, index }) => `${number}${index === null ? '' : `[${index}]`}.server1`;
const parentOf = (job) => idOf(job).replace(/\[\d+\]/, '[]');

function qsub() {
  const flags = ['-f', '-h', '-V'];
  const script = readFileSync(parse(args, flags).words[0], 'utf8');
  const { options, last } = parse([...directives(script, '#PBS'), ...args], flags);
  const resources = options
    .flatMap(([name, value]) => (name === '-l' ? value : []))
    .toReversed()
    .join();
  const cpus = Number(new RegExp(`${either('ncpus', 'ppn')}=(\\d+)`).exec(resources)?.[1] ?? 1);
  const size = Number(last[either('-J', '-t')]?.split('-')[1] ?? 0);
  if (![undefined, 'never'].includes(last['-q'])) {
    reply(
      either(170, 172),
      '',
      either('qsub: Unknown queue', 'qsub: submit error (Unknown queue MSG=requested queue not found)'),
    );
  }
  if (!torque && size > 0 && last['-r'] === 'n') reply(2, '', 'qsub:  cannot submit non-rerunable Array Job');
  if (torque && cpus > 16)
    reply(190, '', 'qsub: submit error (Job exceeds queue resource limits MSG=cannot locate feasible nodes)');
  if (isSet('limit') && jobs().filter(isLive).length + (size || 1) > 1) {
    reply(
      either(38, 228),
      '',
      either(
        "qsub: would exceed queue generic's per-user limit",
        'qsub: submit error (Maximum number of jobs already in queue for user)',
      ),
    );
  }
  const after = /^depend=afterany:(\d+)\.server1$/.exec(last['-W'])?.[1];
  const nodeFile = `${process.env.TEST_BOX}/batch/nodes-${cpus}`;
  writeFileSync(nodeFile, 'node1\n'.repeat(either(1, cpus)));
  const number = submit({
    first: 0,
    size,
    script,
    name: last['-N'],
    state: last['-h'] ? 'held' : cpus > 16 ? 'never' : last['-q'] ? 'queued' : after ? 'dependent' : 'running',
    after: after && Number(after),
    seconds: secondsOf(/walltime=([\d:]+)/.exec(resources)[1]),
    signals: { cancel: { TERM: 0, KILL: 10 }, walltime: { TERM: 0, KILL: either(10, 0.2) } },
    cwd: '/',
    envOf: (id, index) => ({
      TEST_BOX: process.env.TEST_BOX,
      TMPDIR: process.env.TMPDIR,
      PATH: `${process.env.TEST_BOX}/real:/usr/bin:/bin`,
      ...(last['-V'] && process.env),
      PBS_JOBID: idOf({ number: id, index }),
      PBS_NODEFILE: nodeFile,
      [either('PBS_ARRAY_INDEX', 'PBS_ARRAYID')]: index ?? undefined,
      ...either({ NCPUS: cpus, OMP_NUM_THREADS: cpus }, { PBS_NUM_PPN: cpus, PBS_VERSION: 'TORQUE-6.1.3' }),
    }),
  });
  reply(0, `--> Checking that you asked for at most 48 hours...\n${number}${size ? '[]' : ''}.server1`);
}

function describe(job) {
  const state = { running: 'R', held: 'H', dependent: 'H', ended: 'C' }[job.state] ?? 'Q';
  const exit = { cancel: 271, walltime: -11 }[job.cause] ?? job.code;
  if (torque) {
    const name = job.index === null ? job.name : `${job.name}-${job.index}`;
    const ending = exit === undefined ? '' : `<exit_status>${exit}</exit_status>`;
    return `<?xml version="1.0"?>\n<Data><Job><Job_Id>${idOf(job)}</Job_Id><Job_Name>${name}</Job_Name><job_state>${state}</job_state>${ending}</Job></Data>`;
  }
  const comment = '    comment = Can Never Run: Insufficient amount of resource: ncpus (R: 99 A: 1\n\t6 T: 16)\n';
  return `Job Id: ${idOf(job)}\n    Job_Name = ${job.name}\n    job_state = ${state}\n${job.state === 'never' ? comment : ''}`;
}

function qstat() {
  if (args[0] === '--version') reply(0, either('pbs_version = 23.06.06', 'Version: 6.1.3\nCommit: none'));
  const ids = parse(args, ['-f', '-x', '-t']).words;
  const found = jobs().filter((job) => ids.includes(parentOf(job)) && (torque || isLive(job)));
  const finished = ids.filter((id) => !found.some((job) => parentOf(job) === id));
  const complaint = (id) =>
    either(
      `qstat: ${id} Job has finished, use -x or -H to obtain historical job information`,
      `qstat: Unknown Job Id Error ${id}`,
    );
  reply(finished.length > 0 ? either(35, 153) : 0, found.map(describe).join('\n'), finished.map(complaint).join('\n'));
}

function qdel() {
  const asked = jobs().filter((job) => args.includes(idOf(job)));
  asked.filter(isLive).forEach(cancel);
  const complaint = (job) =>
    either(
      `qdel: Job has finished ${idOf(job)}`,
      `qdel: Request invalid for state of job MSG=invalid state for job - COMPLETE ${idOf(job)}`,
    );
  const complaints = asked.filter((job) => !isLive(job)).map(complaint);
  reply(complaints.length > 0 ? either(35, 170) : 0, '', complaints.join('\n'));
}

function qselect() {
  reply(
    0,
    [
      ...new Set(
        jobs()
          .filter((job) => (torque && job.index ? `${job.name}-${job.index}` : job.name) === args[1] && isLive(job))
          .map(either(parentOf, idOf)),
      ),
    ].join('\n'),
  );
}

if (isSet('down') && args[0] !== '--version') {
  reply(either(162, 111), '', `Connection refused\n${program}: cannot connect to server server1 (errno=15010)`);
}
({ qsub, qstat, qdel, qselect })[program]();
