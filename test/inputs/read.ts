import { openInputs } from '../../src/inputs/inputs.ts';
import { render } from '../../src/model/template.ts';

/** The commands that a file makes, and what Drover says of it. With no content, the box's file `in` is read as it is. */
export async function commands(box, kind, content, command, more = {}) {
  if (content !== null) box.write('in', content);
  const warnings = [];
  const sources = [{ kind, path: box.path('in') }];
  const { isCall = false, ...options } = more;
  const { template, batches } = await openInputs(
    { command, sources, isCall, options: { templates: {}, ...options } },
    (warning) => warnings.push(warning),
    new AbortController().signal,
  );
  const texts = [];
  for await (const batch of batches)
    texts.push(...batch.inputs.map((input) => render(template, { input, task: 1, slot: 1 })));
  return { texts, warnings };
}
