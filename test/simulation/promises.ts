// The name of each checker: one for each promise in docs/guarantees.md, and then the limits and the rest.
export const NOTHING_LOST = 'nothing finished is lost';
export const ONE_OUTCOME = 'one outcome per task';
export const NOTHING_LEFT = 'nothing is left behind';
export const NO_SILENCE = 'no silent wait and no false success';
export const DATA = 'input is data';
export const ONLY_OWNER = 'only the owner gets in';
export const NOT_OVERBOOKED = 'no slot or GPU is overbooked';
export const CAP = 'no cap is exceeded';
export const UP_TO_DATE = 'no result is out of date';
export const COMPLETION = 'it completes once faults stop';
export const RIGHT_RESULTS = 'a script gets the right results';
export const STAYS_WITHDRAWN = 'a withdrawn task never runs';
export const MADE_ONCE = 'a confirmed change is stored, and is made once';
export const STAYS_PAUSED = 'a paused run hands out nothing';
export const STAYS_CANCELLED = 'a cancelled task is not handed out';
export const UNDISTURBED = 'a setting stops no running task';
export const NO_CRASH = 'no crash';
