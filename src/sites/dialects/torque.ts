/** Torque has the commands of PBS, but its own resources, arrays and listings. */
import { type Dialect, findXmlElement, ifSet, megabytes } from './dialect.ts';
import { pbsFamily } from './pbs.ts';

export const torque: Dialect = {
  title: 'Torque',
  arrayIndex: '$PBS_ARRAYID',
  nodes: { hosts: 'cat "$PBS_NODEFILE"', launcher: 'pbsdsh -u' },
  ...pbsFamily({
    options({ spec, arraySize }) {
      const each = [...ifSet(spec.cpus, (cpus) => [`ppn=${cpus}`]), ...ifSet(spec.gpus, (gpus) => [`gpus=${gpus}`])];
      return [
        '-r',
        'n',
        ...ifSet(arraySize, (size) => ['-t', `1-${size}`]),
        ...(each.length > 0 || spec.nodes > 1 ? ['-l', [`nodes=${spec.nodes}`, ...each].join(':')] : []),
        // Memory is asked for the whole job, and not for each node.
        ...ifSet(spec.memoryBytes, (bytes) => ['-l', `mem=${megabytes(bytes) * spec.nodes}mb`]),
      ];
    },
    listOption: '-x',
    firstElement: '-1',
    attributes: (listing) =>
      listing
        .split('<Job>')
        .slice(1)
        .map((xml) => {
          const id = findXmlElement(xml, 'Job_Id');
          const name = findXmlElement(xml, 'Job_Name');
          return {
            id,
            // An array's elements have their index added to the name.
            Job_Name: id?.includes('[') ? name?.replace(/-\d+$/, '') : name,
            job_state: findXmlElement(xml, 'job_state'),
            comment: findXmlElement(xml, 'comment'),
            Exit_status: findXmlElement(xml, 'exit_status'),
            start_time: findXmlElement(xml, 'start_time'),
            'Resource_List.walltime': findXmlElement(
              /<Resource_List>[^]*<\/Resource_List>/.exec(xml)?.[0] ?? '',
              'walltime',
            ),
          };
        }),
  }),
};
