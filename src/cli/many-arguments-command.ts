/** Commander spreads the words that follow the options into a call, which overflows the stack for a large glob. */
import { Command, type ParseOptionsResult } from '@commander-js/extra-typings';
import { usageError } from '../model/errors.ts';

const MAX_PARSED_WORDS = 50_000;

/** A command whose options come first, and may be followed by as many words as the system allows. */
export class ManyArgumentsCommand extends Command {
  override parseOptions(words: string[]): ParseOptionsResult {
    const { operands, unknown } = super.parseOptions(words.slice(0, MAX_PARSED_WORDS));
    const rest = words.slice(MAX_PARSED_WORDS);
    if (unknown.length > 0) return { operands, unknown: unknown.concat(rest) };
    if (operands.length > 0 || rest.length === 0) return { operands: operands.concat(rest), unknown };
    throw usageError(`the options are over the limit of ${MAX_PARSED_WORDS} words`);
  }
}
