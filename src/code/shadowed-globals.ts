/** Asks V8 which variables a function has captured. Its text cannot tell `URL` the global from a `URL` beside it. */
const SUBJECT = 'drover.subject';

/** This runs inside the inspector, on V8's list of a function's scopes, whose last is the global one. */
const FIND_SHADOWED = `function (names) {
  const scopes = Array.from(this, (scope) => scope.object).slice(0, -1);
  return names.filter((name) => {
    const scope = scopes.find((variables) => Object.hasOwn(variables, name));
    return scope !== undefined && scope[name] !== globalThis[name];
  });
}`;

/** Returns the names of globals that mean something else where the function was written. */
export async function findShadowedGlobals(task: Function, names: string[]): Promise<string[]> {
  if (names.length === 0) return [];
  const session = new (await import('node:inspector/promises')).Session();
  session.connect();
  try {
    Reflect.set(globalThis, Symbol.for(SUBJECT), task);
    // The inspector acts at once, so the global is gone again before any other code can run.
    const found = session.post('Runtime.evaluate', { expression: `globalThis[Symbol.for('${SUBJECT}')]` });
    Reflect.deleteProperty(globalThis, Symbol.for(SUBJECT));
    const { objectId = '' } = (await found).result;
    const { internalProperties } = await session.post('Runtime.getProperties', { objectId, ownProperties: true });
    const { result } = await session.post('Runtime.callFunctionOn', {
      objectId: internalProperties?.find(({ name }) => name === '[[Scopes]]')?.value?.objectId,
      functionDeclaration: FIND_SHADOWED,
      arguments: [{ value: names }],
      returnByValue: true,
    });
    return result.value;
  } finally {
    session.disconnect();
  }
}
