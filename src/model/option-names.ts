/** Each interface spells options in its own way, and a message uses the spelling that its reader types. */

export type OptionStyle = 'flag' | 'camelCase';

let style: OptionStyle = 'flag';

/** An entry point calls this once, for all the messages of its process. */
export function setOptionStyle(chosen: OptionStyle): void {
  style = chosen;
}

function respell(text: string): string {
  if (style === 'flag') return text;
  return text.replace(/(?<![\w-])--([a-z][a-z-]*)/g, (_, name: string) =>
    name.replace(/-(.)/g, (_dash, letter: string) => letter.toUpperCase()),
  );
}

/** Spells the option that the library calls `key`, as `--retry-delay` or as `retryDelay`. */
export function optionName(key: string): string {
  return respell(`--${key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`);
}

/** Tags a message whose own words name options as flags. What is interpolated may be a user's text, and is left alone. */
export function spell(words: TemplateStringsArray, ...values: (string | number)[]): string {
  return words.map((text, at) => respell(text) + (values[at] ?? '')).join('');
}
