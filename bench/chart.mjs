// The chart of docs/performance.md, drawn from that page's own tables so that a figure is written once.
const [WIDTH, LEFT, RIGHT, TOP, ROW] = [800, 310, 60, 40, 24];
const TICKS = [0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500];

const xOf = (times) =>
  Math.round(LEFT + ((WIDTH - LEFT - RIGHT) * Math.log(times / TICKS[0])) / Math.log(TICKS.at(-1) / TICKS[0]));

/** The rows whose figure is a ratio of two rates. */
export const ratiosOf = (markdown) =>
  [...markdown.matchAll(/^\| `([\w-]+)` \|.*\| `?([^|`]+?)`?,? [\d,.]+\/s \| ([\d.]+) times \|/gm)].map(
    ([, name, peer, times]) => ({ name, peer, times }),
  );

export function chartOf(ratios) {
  const bottom = TOP + ROW * ratios.length;
  const grid = TICKS.map(
    (times) =>
      `<path d="M${xOf(times)} ${TOP}V${bottom}" stroke="${times === 1 ? '#1f2328' : '#d8dee4'}"/>` +
      `<text x="${xOf(times)}" y="${bottom + 18}" text-anchor="middle" fill="#59636e">${times}</text>`,
  );
  const bars = ratios.map(({ name, peer, times }, index) => {
    const [y, from, to] = [TOP + ROW * index, xOf(Math.min(1, times)), xOf(Math.max(1, times))];
    return (
      `<text x="16" y="${y + 16}" font-family="monospace">${name}</text><text x="124" y="${y + 16}">${peer}</text>` +
      `<rect x="${from}" y="${y + 4}" width="${to - from}" height="16" fill="${times < 1 ? '#bc4c00' : '#0969da'}"/>` +
      `<text x="${to + 6}" y="${y + 16}">${times}</text>`
    );
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${bottom + 30}" width="${WIDTH}" font-family="sans-serif" font-size="13" fill="#1f2328">`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    '<text x="16" y="24" font-weight="bold">Tasks a second, as a multiple of the peer’s (log scale)</text>',
    ...grid,
    ...bars,
    '</svg>\n',
  ].join('\n');
}
