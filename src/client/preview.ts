/** What a run would do. Nothing is stored or started. */
import { pilotFiles, workerCopy } from '../coordinator/launch.ts';
import { openInputs } from '../inputs/inputs.ts';
import { sitesOf } from '../model/site.ts';
import { render } from '../model/template.ts';
import { previewPilot } from '../sites/sites.ts';
import { folderOfRun } from '../store/layout.ts';
import { checkName, inventName } from './names.ts';
import { prepareFunction } from './code.ts';
import { describeWork } from './spec.ts';
import { type Context, describeRequest, type RunRequest } from './start.ts';

/** Lines of text: for each batch site its submit command and job script, and then each task's command. */
export async function* previewRun(request: RunRequest, { notify, signal }: Context): AsyncGenerator<string[]> {
  const { name, inputs, where } = request;
  const folder = folderOfRun(name === undefined ? inventName(describeRequest(request)) : checkName(name));
  const call =
    request.function && describeWork({ command: null, function: (await prepareFunction(request.function)).spec });
  const { template, batches } = await openInputs(inputs, notify, signal);
  for (const spec of sitesOf(where)) {
    const filesOf = (pilot: string): ReturnType<typeof pilotFiles> => pilotFiles(folder, 'xxxxxxxx', pilot);
    const pilot = previewPilot(
      { spec, folder: process.cwd(), workerFile: workerCopy(folder).file, filesOf },
      `${spec.name}-1`,
    );
    if (!pilot) continue;
    yield [
      `# Up to ${spec.workers} pilots on ${spec.name}, each submitted like this:`,
      pilot.command,
      '# with this script:',
      pilot.script,
      '# Tasks:',
    ];
  }
  let task = 0;
  for await (const batch of batches)
    yield batch.inputs.map((input) =>
      call ? `${call}(${input})` : render(template, { input, task: ++task, slot: 1 }),
    );
}
