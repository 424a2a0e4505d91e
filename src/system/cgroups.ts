import { dirname, join } from 'node:path';
import { readIfExists } from './files.ts';

/** Lists the folders of this process's cgroup and of those above it, in version 1 or 2. A limit in any of them holds. */
export function cgroupFolders(controller: string, root = '/'): string[] {
  const folders: string[] = [];
  for (const line of readIfExists(join(root, 'proc/self/cgroup'))?.split('\n') ?? []) {
    const [, controllers, path] = /^\d+:([^:]*):(\/.*)$/.exec(line) ?? [];
    if (path === undefined || (controllers && !controllers.split(',').includes(controller))) continue;
    for (let group = path; ; group = dirname(group)) {
      folders.push(join(root, 'sys/fs/cgroup', controllers ? controller : '', group));
      if (group === '/') break;
    }
  }
  return folders;
}
