/** Torque, which has the commands of PBS but its own resources, arrays and listings. */
import { type Dialect, elementOf, megabytes, when } from './dialect.ts';
import { pbsFamily } from './pbs.ts';

export const torque: Dialect = {
  title: 'Torque',
  arrayIndex: '$PBS_ARRAYID',
  nodes: { hosts: 'cat "$PBS_NODEFILE"', launcher: 'pbsdsh -u' },
  ...pbsFamily({
    options({ spec, arraySize }) {
      const each = [...when(spec.cpus, (cpus) => [`ppn=${cpus}`]), ...when(spec.gpus, (gpus) => [`gpus=${gpus}`])];
      return [
        '-r',
        'n',
        ...when(arraySize, (size) => ['-t', `1-${size}`]),
        ...(each.length > 0 || spec.nodes > 1 ? ['-l', [`nodes=${spec.nodes}`, ...each].join(':')] : []),
        // It is for the whole job.
        ...when(spec.memoryBytes, (bytes) => ['-l', `mem=${megabytes(bytes) * spec.nodes}mb`]),
      ];
    },
    listOption: '-x',
    firstElement: '-1',
    attributes: (listing) =>
      listing
        .split('<Job>')
        .slice(1)
        .map((xml) => {
          const id = elementOf(xml, 'Job_Id');
          const name = elementOf(xml, 'Job_Name');
          return {
            id,
            // An array's elements have their index added to the name.
            Job_Name: id?.includes('[') ? name?.replace(/-\d+$/, '') : name,
            job_state: elementOf(xml, 'job_state'),
            comment: elementOf(xml, 'comment'),
            Exit_status: elementOf(xml, 'exit_status'),
            start_time: elementOf(xml, 'start_time'),
            'Resource_List.walltime': elementOf(
              /<Resource_List>[^]*<\/Resource_List>/.exec(xml)?.[0] ?? '',
              'walltime',
            ),
          };
        }),
  }),
};
