/** Seeded numbers: uniform in [0, 1), between two ends on a log scale, and log-normal with a mean of 1. */
export function randomOf(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  const uniform = () => {
    state = (state + 0x9e3779b9) | 0;
    let mixed = Math.imul(state ^ (state >>> 16), 0x21f0aaad);
    mixed = Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97);
    return ((mixed ^ (mixed >>> 15)) >>> 0) / 2 ** 32;
  };
  const normal = () => Math.sqrt(-2 * Math.log(1 - uniform())) * Math.cos(2 * Math.PI * uniform());
  return {
    uniform,
    between: (low, high) => low * (high / low) ** uniform(),
    whole: (low, high) => low + Math.floor(uniform() * (high - low + 1)),
    chance: (share) => uniform() < share,
    pick: (choices) => choices[Math.floor(uniform() * choices.length)],
    logNormal: (sigma) => Math.exp(sigma * normal() - sigma ** 2 / 2),
  };
}
