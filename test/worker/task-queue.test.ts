import { expect, test } from 'vitest';
import { TaskQueue } from '../../src/worker/task-queue.ts';

test('tasks that were cut off keep their order, although they are sent in several messages', () => {
  const queue = new TaskQueue();
  queue.addContinuations([{ task: 1, attempt: 2 }]);
  queue.tasks.push({ task: 9, attempt: 1 });
  for (const task of [2, 3]) queue.addContinuations([{ task, attempt: 2 }]);
  expect(queue.tasks.map(({ task }) => task)).toEqual([1, 2, 3, 9]);
});
