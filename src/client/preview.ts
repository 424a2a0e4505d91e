/** What a run would do. Nothing is stored or started. */
import { launchOf } from '../coordinator/launch.ts';
import { openInputs } from '../inputs/inputs.ts';
import { printable } from '../model/bytes.ts';
import { timeoutsOf } from '../model/site.ts';
import { render } from '../model/template.ts';
import { plural } from '../model/units.ts';
import { needsOf } from '../model/wants.ts';
import { sizeOf } from '../scheduler/sizing.ts';
import { newSite } from '../scheduler/state.ts';
import { MIN_ARRAY_SIZE, pilotIds } from '../scheduler/submit.ts';
import { sizedLaunch } from '../sites/driver.ts';
import { previewPilots } from '../sites/sites.ts';
import { poolOptionsOf } from '../sites/specs.ts';
import { folderOfRun } from '../store/layout.ts';
import { checkName, inventName } from './names.ts';
import { prepareFunction } from './code.ts';
import { reduceOf } from './merge/reduce.ts';
import { resolveSites } from './sites.ts';
import { describeWork } from './spec.ts';
import { prepareStaging } from './staging.ts';
import { type Context, describeRequest, type RunRequest } from './start.ts';

/** Lines of text: for each batch site its submit command and job script, and then each task's command. */
export async function* previewRun(request: RunRequest, { notify, signal }: Context): AsyncGenerator<string[]> {
  const { name, inputs } = request;
  const { where, sites } = resolveSites(request.where, '.', notify);
  const folder = folderOfRun(name === undefined ? inventName(describeRequest(request)) : checkName(name));
  const call =
    request.function &&
    describeWork({
      command: null,
      function: (await prepareFunction(request.function, { ...request, folder: process.cwd() })).spec,
    });
  await prepareStaging(request.staging, process.cwd(), request.workdir);
  const reduce = reduceOf(request.reduce);
  const { template, batches } = await openInputs(inputs, notify, signal);
  const { orphanMs } = timeoutsOf(poolOptionsOf(where, sites));
  const previews = sites.flatMap((spec) => {
    const size = sizeOf(newSite(spec), needsOf(request.wants, 0)) ?? null;
    const usual = launchOf(spec, folder, { folder: process.cwd(), token: 'xxxxxxxx', orphanMs });
    const launch = sizedLaunch(usual, { size, seat: 0, avoid: [] });
    const pilots = pilotIds(`${spec.name}-1`, Math.min(spec.workers, spec.arraySize));
    const preview = previewPilots(launch, pilots);
    if (!preview) return [];
    const how = pilots.length > 1 ? `submitted as an array while ${MIN_ARRAY_SIZE} or more are needed` : 'each started';
    return [
      `# Up to ${plural(spec.workers, 'pilot')} on ${spec.name}${spec.standby ? ', as a fallback' : ''}, ${how} like this:`,
      ...preview.commands,
      ...preview.files.flatMap(({ path, text }) => [`# with ${path}:`, text]),
    ];
  });
  if (previews.length > 0) yield [...previews, '# Tasks:'];
  let task = 0;
  for await (const batch of batches)
    yield batch.inputs.map((input) =>
      call ? `${call}(${input})` : render(template, { input, task: ++task, slot: 1 }),
    );
  if (reduce) yield [`# Merged into ${printable(reduce.to, 300)} by:`, reduce.command];
}
