import { expect, test } from 'vitest';
import { buildTrialRequest } from '../../src/sites/batch-driver.ts';
import { DIALECTS } from '../../src/sites/dialects/registry.ts';
import { buildSiteSpecs } from '../../src/sites/specs.ts';

const memoryBytes = 2 ** 30;
const merge = (type, submitBase, where = {}) =>
  DIALECTS[type].merge(buildTrialRequest(buildSiteSpecs({ on: [type], submitBase, ...where })[0]));

// Each case has the file, the options, what is left of the file, some of the arguments, and what is said to be replaced.
test.for([
  [
    'slurm',
    '#SBATCH --mem-per-cpu=2G -C "a&b" # why',
    { memoryBytes },
    '#SBATCH -C "a&b"',
    '--mem=1024M',
    '--mem-per-cpu=2G',
  ],
  ['slurm', '#SBATCH --gres=gpu:a100:2,tmp:9', { gpus: 1 }, '', '--gres=gpu:a100:1,tmp:9', 'gpu:a100:2'],
  ['slurm', '#SBATCH --gpus-per-node 2080ti:2', { gpus: 1 }, '', '--gres=gpu:2080ti:1', '--gpus-per-node 2080ti:2'],
  ['slurm', '#SBATCH -G2', { gpus: 1 }, '', '--gres=gpu:1', '-G2'],
  ['slurm', '#SBATCH -c2\n#SBATCH hetjob\n#SBATCH -c4', { cpus: 8 }, '#SBATCH hetjob\n#SBATCH -c4', 'task=8', '-c2'],
  ['slurm', '#SBATCH -J mine --array=1-9 --qos=x', {}, '#SBATCH --qos=x', '--no-requeue', '-J mine, --array=1-9'],
  ['pbs', '#PBS -l select=1:ncpus=4:mem=64gb:ngpus=1', { cpus: 8 }, '', 'select=1:ncpus=8:mem=64gb:ngpus=1', 'ncpus=4'],
  [
    'pbs',
    '#PBS -lncpus=4,mem=2gb,walltime=1:00',
    { cpus: 8 },
    '#PBS -l walltime=1:00',
    'select=1:ncpus=8:mem=2gb',
    'ncpus=4',
  ],
  [
    'pbs',
    '#PBS -l select=3:ncpus=4,place=pack:excl',
    { nodes: 2 },
    '',
    'select=2:ncpus=4 -l place=scatter:excl',
    'select=3, pack',
  ],
  [
    'torque',
    '#PBS -l nodes=n7:ppn=2:gpus=1:k80,pmem=1gb',
    { cpus: 8 },
    '#PBS -l pmem=1gb',
    'nodes=n7:ppn=8:gpus=1:k80',
    'ppn=2',
  ],
  ['sge', '#$ -pe threaded 4 -cwd', { cpus: 8 }, '#$ -cwd', '-pe threaded 8', '-pe threaded 4'],
  ['sge', '#$ -pe smp 4', { parallelEnvironment: 'omp' }, '', '-pe omp 4', '-pe smp 4'],
  ['sge', '#$ -soft -l mf=2G,ssd', { memoryBytes }, '#$ -soft -l ssd', 'mem_free=1024M', '-l mf=2G'],
  [
    'lsf',
    '#BSUB -R "rusage[mem=9:tmp=5] select[a||b]"\n#BSUB -R avx\n#BSUB -M 9',
    { memoryBytes, cpus: 2 },
    '',
    '-M 1024MB -W 60 -o /dev/null -R select[(a||b) && (avx)] rusage[mem=1024MB:tmp=5] span[hosts=1]',
    'rusage[mem=9], -M 9',
  ],
  ['lsf', '#BSUB -gpu "num=4:gmodel=A100"', { gpus: 1 }, '', '-gpu num=1:gmodel=A100:j_exclusive=yes', 'num=4'],
  [
    'htcondor',
    'RequestGpus = 4\nrequire_gpus = X\nqueue',
    { gpus: 1 },
    'require_gpus = X',
    'request_gpus = 1',
    'RequestGpus = 4',
  ],
  ['htcondor', 'arguments = a \\\n b\nqueue n in (\n1\n)', {}, '', '+MaxRuntime', 'arguments = a  b, queue n in ( 1 )'],
])('on %s, %j with %j', ([type, file, where, left, given, replaced]) => {
  const { lines, args, notices } = merge(type, file, where);
  expect(lines.join('\n')).toBe(left);
  expect(args.join(' ')).toContain(given);
  expect(notices.map((notice) => notice.split("the submit file's ")[1])).toEqual([replaced]);
});

test.for([
  ['slurm', '#SBATCH   --gres=gpu:a:1,gpu:b:1  # both'],
  ['pbs', '#PBS -l select=1:ncpus=1+2:ncpus=4,foo=1'],
  ['torque', '#PBS -l nodes=a+b'],
  ['sge', '#$ -pe threaded 4-8'],
  ['sge', '#$-P proj'],
  ['lsf', '#BSUB -R "1*{select[a]} + 2*{select[b]}"'],
  ['htcondor', 'request_memory = 2G'],
])('on %s, %j stays as it is if no option touches it', ([type, file]) => {
  expect(merge(type, file)).toMatchObject({ lines: [file], notices: [] });
});

test("HTCondor's comments neither join a statement nor swallow one", () => {
  const file = 'requirements = A \\\n# && B \\\n&& C\n# old \\\nrequest_gpus = 1';
  expect(merge('htcondor', file).lines).toEqual(['requirements = A && C', 'request_gpus = 1']);
});

test('a quoted value is no option, though it begins with a dash', () => {
  expect(merge('slurm', '#SBATCH --comment "-a b"').lines).toEqual(['#SBATCH --comment "-a b"']);
});

test('an option that repeats the file is no news', () => {
  expect(merge('sge', '#$ -pe threaded 8', { cpus: 8 }).notices).toEqual([]);
});

test.for([
  ['slurm', '#SBATCH --gres=gpu:a:1,gpu:b:1', { gpus: 1 }, 'GPUs of several types'],
  ['pbs', '#PBS -l select=1:ncpus=1+2:ncpus=4', { cpus: 2 }, 'nodes of several kinds'],
  ['pbs', '#PBS -l mem=4gb', { nodes: 2 }, 'for the whole job'],
  ['torque', '#PBS -l nodes=a+b', { cpus: 2 }, 'nodes of several kinds'],
  ['lsf', '#BSUB -R "rusage[a=1||b=1]"', { memoryBytes }, 'alternatives'],
  ['sge', '', { submitArgs: ['-t', '1-3'] }, 'job array'],
])('on %s, %j with %j is refused', ([type, file, where, cause]) => {
  expect(() => merge(type, file, where)).toThrow(cause);
});

test.for([
  ['slurm', ['--mem-per-cpu=1G'], '--mem-per-cpu=1G', '--mem='],
  ['pbs', ['-l', 'select=2:mem=4gb'], 'select=2:ncpus=2:mem=4gb', '1024'],
  ['pbs', ['-l', 'nodes=2:ppn=4'], '-l nodes=2:ppn=4', 'select'],
  ['lsf', ['-R', 'rusage[mem=7]'], '-R span[hosts=1] rusage[mem=7]', '1024'],
  ['htcondor', ['request_memory=2G'], 'request_memory=2G', '1024'],
])("on %s, the argument %j replaces Drover's own", ([type, submitArgs, given, gone]) => {
  const { args, notices } = merge(type, undefined, { submitArgs, memoryBytes, cpus: 2 });
  expect(args.join(' ')).toContain(given);
  expect(args.join(' ')).not.toContain(gone);
  expect(notices).toEqual([expect.stringMatching(/--submit-arg replaces .*--memory/)]);
});
