/** A request of the protocol may bring the code of its function, as the Python package does. */
import { prepareSuppliedFunction, type SuppliedCode } from '../code/python.ts';
import type { RequestKind } from '../options/option.ts';
import { type ParsedRequest, parseRequest, type RunRequest } from '../options/request.ts';

export function parseRpcRequest(
  { code, ...given }: RunRequest & { code?: SuppliedCode },
  kind?: RequestKind,
): ParsedRequest {
  const request = parseRequest(given, kind);
  if (!code) return request;
  const { python = 'python3', setupArgs = 'null', cacheSize = null } = request.options;
  return { ...request, function: prepareSuppliedFunction(code, { program: python, setupArgs, cacheBytes: cacheSize }) };
}
