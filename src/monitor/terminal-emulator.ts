/** Output as a terminal shows it. xterm.js plays the codes for colours, links, carriage returns and the cursor. */
import type { IBufferCell } from '@xterm/headless';
import type { StyledText, TextStyle } from '../model/views.ts';

const COLUMNS = { least: 100, most: 400 };
const MAX_STYLES = 2000;
/** A terminal would turn a tab into spaces. This noncharacter stands in for it, so that a table can still be copied. */
const TAB = '\ufdd0';
const CODES = ['\x1b', '\r', '\b'];
const ALTERNATE_SCREENS = new Set<unknown>([47, 1047, 1049]);

/** The first 16 colours are left to the page's theme. */
function toCssColour(colour: number, isRgb: boolean, isPalette: boolean): TextStyle['colour'] {
  if (isRgb) return `#${colour.toString(16).padStart(6, '0')}`;
  if (!isPalette) return undefined;
  if (colour < 16) return colour % 8;
  const levels =
    colour < 232
      ? [36, 6, 1].map((place) => Math.floor((colour - 16) / place) % 6).map((step) => step && 55 + 40 * step)
      : Array.from({ length: 3 }, () => 8 + 10 * (colour - 232));
  return `rgb(${levels.join(' ')})`;
}

function readStyle(cell: IBufferCell): Omit<TextStyle, 'from' | 'to'> | undefined {
  if (cell.isAttributeDefault()) return undefined;
  return {
    colour: toCssColour(cell.getFgColor(), cell.isFgRGB(), cell.isFgPalette()),
    background: toCssColour(cell.getBgColor(), cell.isBgRGB(), cell.isBgPalette()),
    isBold: cell.isBold() ? true : undefined,
    isUnderlined: cell.isUnderline() ? true : undefined,
  };
}

export async function emulateTerminal(output: string): Promise<StyledText> {
  const written = output.replaceAll('\r\n', '\n');
  if (!CODES.some((code) => written.includes(code))) return { text: written };
  const { Terminal } = await import('@xterm/headless');
  const lengths = written.split('\n').map(({ length }) => length);
  // A character may be two columns wide.
  const widest = lengths.reduce((most, length) => Math.max(most, 2 * length), COLUMNS.least);
  const cols = Math.min(COLUMNS.most, widest);
  const lines = lengths.length + Math.ceil((2 * written.length) / cols);
  const terminal = new Terminal({
    cols,
    rows: Math.min(100, lines + 1),
    scrollback: lines,
    convertEol: true,
    allowProposedApi: true,
    logLevel: 'off',
  });
  // A log loses nothing to `clear`, to a reset, or to a program that leaves the alternate screen.
  const { parser } = terminal;
  parser.registerCsiHandler({ final: 'J' }, ([what]) => what === 2 || what === 3);
  parser.registerCsiHandler({ final: 'H' }, ([row, column]) => Number(row ?? 0) <= 1 && Number(column ?? 0) <= 1);
  parser.registerEscHandler({ final: 'c' }, () => true);
  for (const final of ['h', 'l'])
    parser.registerCsiHandler({ prefix: '?', final }, (modes) => modes.some((mode) => ALTERNATE_SCREENS.has(mode)));
  await new Promise<void>((resolve) => terminal.write(written.replaceAll('\t', TAB), resolve));

  const buffer = terminal.buffer.active;
  const cell = buffer.getNullCell();
  const styles: TextStyle[] = [];
  let [text, kept, lastStyle] = ['', 0, ''];
  for (let row = 0; row < buffer.length; row++) {
    const line = buffer.getLine(row);
    if (row > 0 && !line?.isWrapped) text += '\n';
    const end = text.length + (line?.translateToString(true).length ?? 0);
    for (let column = 0; text.length < end && column < cols; column++) {
      line?.getCell(column, cell);
      const from = text.length;
      text += cell.getWidth() === 0 ? '' : cell.getChars() || ' ';
      const [style, last] = [readStyle(cell), styles.at(-1)];
      if (!style) continue;
      if (last?.to === from && JSON.stringify(style) === lastStyle) last.to = text.length;
      else styles.push({ from, to: text.length, ...style });
      lastStyle = JSON.stringify(style);
    }
    if (row <= buffer.baseY + buffer.cursorY || text.at(-1) !== '\n') kept = text.length;
  }
  terminal.dispose();
  return { text: text.slice(0, kept).replaceAll(TAB, '\t'), styles: styles.slice(-MAX_STYLES) };
}
