/** Each interface spells options in its own way, and a message uses the spelling that its reader types. */

export type OptionStyle = 'flag' | 'camelCase' | 'snake_case';

let style: OptionStyle = 'flag';

/** An entry point calls this once, for all the messages of its process. */
export function setOptionStyle(chosen: OptionStyle): void {
  style = chosen;
}

/** Gives Python's name for the option that the library calls `key`. A keyword of Python's ends with an underscore. */
export function toSnakeCase(key: string): string {
  return key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`).replace(/^(?:in|return)$/, '$&_');
}

/** Spells each flag in a text that has only Drover's own words. */
export function respell(text: string): string {
  if (style === 'flag') return text;
  return text.replace(/(?<![\w-])--([a-z][a-z-]*)/g, (_, name: string) => {
    const key = name.replace(/-(.)/g, (_dash, letter: string) => letter.toUpperCase());
    return style === 'camelCase' ? key : toSnakeCase(key);
  });
}

/** Spells the option that the library calls `key`, as `--retry-delay`, `retryDelay` or `retry_delay`. */
export function optionName(key: string): string {
  return respell(`--${key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`);
}

/** Tags a message whose own words name options as flags. What is interpolated may be a user's text, and is left alone. */
export function spell(words: TemplateStringsArray, ...values: (string | number)[]): string {
  return words.map((text, at) => respell(text) + (values[at] ?? '')).join('');
}
