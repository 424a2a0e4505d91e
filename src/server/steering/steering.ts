/** Steering is a change to a run that has been started. Its client has resolved it into plain data, as it does a run. */
import type { InputBatch } from '../../model/input.ts';
import type { WhereOptions } from '../../model/site.ts';
import type { TaskState } from '../../model/views.ts';
import type { RunOptions } from '../../options/parse.ts';

export interface Setting {
  kind: 'set';
  options: RunOptions;
  where: WhereOptions;
  /** This says what is set, for the timeline. It has no text that could be secret. */
  summary: string;
}

/** A task that has left `states` since it was chosen is left alone, unless there are none. */
export interface TaskSteering {
  kind: 'redo' | 'cancel';
  tasks: number[];
  states: TaskState[];
}

export type PoolSteering = Setting | { kind: 'pause' | 'resume' };
export type Steering = PoolSteering | TaskSteering | { kind: 'add'; batch: InputBatch };

export interface SteeringReply {
  /** This says what has been changed. */
  message: string;
  notices: string[];
  /** False if the change has only been stored, and takes effect when the run is resumed. */
  isLive: boolean;
}

export function changesSites(steering: Steering): steering is Setting {
  return steering.kind === 'set' && Object.keys(steering.where).some((key) => key !== 'config');
}
