/** `drover completion`. A shell's script hands over the line so far, and shows what comes back. */

import { Argument, Command, type CommandUnknownOpts, Option } from '@commander-js/extra-typings';
import { poolNames, runNames, siteNames } from '../client/known-names.ts';
import { useConfig } from '../options/config.ts';
import { RUN_OPTION_ENTRIES } from '../options/run-options.ts';
import type { CliContext } from './cli-context.ts';

/** An answer's first line is its kind. After `words` come the candidates, each with a tab and what it means. */
type Kind = 'words' | 'files' | 'folders' | 'programs';
type Candidates = Exclude<Kind, 'words'> | [word: string, meaning?: string][];

/** `@{` stands for the shell's `${`. */
const SCRIPTS = {
  bash: String.raw`_drover() {
  local answer line stem=@{COMP_LINE:0:COMP_POINT} IFS=$'\n'
  stem=@{stem%"$2"}; stem=@{stem##* }; stem=@{stem#--*=}
  answer=($("@{1/#\~/$HOME}" completion --line "@{COMP_LINE:0:COMP_POINT}" 2>/dev/null))
  COMPREPLY=()
  # Readline replaces only $2, which starts after any : or = or open quote. The bash of macOS has no compopt.
  case @{answer[0]} in
    words) for line in "@{answer[@]:1}"; do
        line=@{line%%$'\t'*}
        case @{COMP_LINE:0:COMP_POINT} in
          *[\"\']"$2") COMPREPLY+=("$line") ;;
          *) COMPREPLY+=("$(printf %q "@{line#"$stem"}")") ;;
        esac
      done ;;
    files) compopt -o default 2>/dev/null || COMPREPLY=($(compgen -f -- "$2")) ;;
    folders) compopt -o dirnames 2>/dev/null || COMPREPLY=($(compgen -d -- "$2")) ;;
    programs) compopt -o default 2>/dev/null; [[ $2 == */* ]] || COMPREPLY=($(compgen -c -- "$2")) ;;
  esac
  return 0
}
complete -F _drover drover`,
  zsh: String.raw`#compdef drover
_drover() {
  local -a answer=("@{(@f)$(@{~words[1]} completion --line "@{(j: :)words[1,CURRENT-1]} $PREFIX" 2>/dev/null)}")
  compset -P '--[^=]#='
  case $answer[1] in
    words) answer=("@{(@)@{(@)answer[2,-1]//:/\\:}/$'\t'/:}"); _describe drover answer ;;
    files) _files ;;
    folders) _files -/ ;;
    programs) _command_names -e ;;
  esac
}
if [[ $funcstack[1] == _drover ]]; then _drover; else compdef _drover drover; fi`,
  fish: String.raw`function __drover_complete
    set -l answer (drover completion --line (commandline -cp | string collect) 2>/dev/null)
    set -l flag (string match -r -- '^--[^=]*=' (commandline -ct); or echo '')
    set -l word (string replace -r -- '^--[^=]*=' '' (commandline -ct))
    switch "$answer[1]"
        case words
            string join \n -- $flag$answer[2..]
        case files
            string join \n -- $flag(__fish_complete_path "$word")
        case folders
            string join \n -- $flag(__fish_complete_directories "$word")
        case programs
            complete -C "$word"
    end
end
complete -c drover -f -a '(__drover_complete)' `,
};

const words = (list: readonly string[]): Candidates => list.map((word) => [word]);

/** The site options' choices are here, since their table has none. */
const SITE_CHOICES: Record<string, string[] | undefined> = {
  '--connect': ['tcp', 'attach'],
  '--script-by': ['stdin', 'path'],
};

function completeValue({ long = '', flags }: Option, config: string | undefined): Candidates {
  if (long === '--pool') return words(poolNames());
  if (long === '--name' || flags.includes('<RUN>')) return words(runNames());
  if (flags.includes('<SITE>')) return words(siteNames(config));
  if (flags.includes('<DIR>')) return 'folders';
  const { choices } = [...RUN_OPTION_ENTRIES.values()].find(({ flag }) => flag === flags) ?? {};
  return /<(?:FILE|PATH|GLOB|COMMAND)/.test(flags) ? 'files' : words(choices ?? SITE_CHOICES[long] ?? []);
}

/** `typed` are the words between the command's name and the one that is being completed. */
function completeArgument(command: CommandUnknownOpts, typed: string[], current: string): Candidates {
  const takingValue = (word: string | undefined): Option | undefined =>
    command.options.find(({ long, short, required }) => required && word && [long, short].includes(word));
  const config = typed.find((_, at) => typed[at - 1] === '--config');
  const operands = typed.filter((word, at) => !word.startsWith('-') && !takingValue(typed[at - 1]));
  const takesCommand = command.name() === 'run' || command.name() === 'broadcast';
  if (takesCommand && operands.length > 0) return 'files';
  useConfig(config);
  const option = takingValue(/^--[^=]*(?==)/.exec(current)?.[0] ?? typed.at(-1));
  if (option) return completeValue(option, config);
  if (current.startsWith('-')) {
    const shown = command.createHelp().visibleOptions(command);
    return shown.flatMap(({ long, description }) => (long ? [[long, description]] : []));
  }
  if (takesCommand) return 'programs';
  const [argument] = command.registeredArguments;
  if (!argument || (operands.length > 0 && !argument.variadic)) return [];
  return words(argument.name() === 'RUN' ? runNames() : (argument.argChoices ?? []));
}

function completeLine(line: string, program: CommandUnknownOpts): string[] {
  // The last word may be empty, or have a quote that is still open.
  const split = `${line}\0`.match(/(?:'[^']*'?|"(?:[^"\\]|\\.)*"?|\\.|\S)+/gs) ?? [];
  const [, ...typed] = split.map((word) => word.replace(/\\(.)|['"\0]/gs, '$1'));
  const current = typed.pop() ?? '';
  const command = program.commands.find((candidate) => candidate.name() === typed[0]);
  const candidates: Candidates = command
    ? completeArgument(command, typed.slice(1), current)
    : program.commands.map((each) => [each.name(), each.summary() || each.description()]);
  if (typeof candidates === 'string') return [candidates];
  const start = current.replace(/^--[^=]*=/, '');
  return ['words', ...candidates.filter(([word]) => word.startsWith(start)).map((pair) => pair.join('\t'))];
}

export function completionCommand(cli: CliContext, program: CommandUnknownOpts): CommandUnknownOpts {
  return new Command('completion')
    .description("print a shell's script for completing commands, options, runs, sites and pools")
    .addArgument(new Argument('[SHELL]').choices(['bash', 'zsh', 'fish'] as const).default('bash' as const))
    .addOption(new Option('--line <TEXT>').hideHelp())
    .action((shell, { line }) =>
      cli.terminal.print(
        line === undefined ? SCRIPTS[shell].replaceAll('@{', '${').trimEnd() : completeLine(line, program).join('\n'),
      ),
    );
}
