// node:timers/promises
const sleep = (ms) => new Promise((resolve) => void setTimeout(resolve, ms));
const turn = () => new Promise((resolve) => void setImmediate(resolve));

export { sleep as setTimeout, turn as setImmediate };
