"""Prints shell completion scripts: a table made from the parsers, and code for each shell to look it up.

With P for a command's path, such as /session/fork, the table's keys are P (its commands), P:- (its flags),
P:--flag (that flag's values) and P:0, P:1… (its positionals). An entry that starts with @ is looked up when
Tab is pressed. Only names of sessions, batches, profiles and pages start Python, and no shell evaluates one.
"""

import re
from argparse import SUPPRESS, Action, Namespace
from collections.abc import Iterator, Sequence

from batchcode import codec, files
from batchcode.cli import main, terminal
from batchcode.cli.parser import Command, Group, Parser
from batchcode.failure import Failure
from batchcode.home import locate

_BY_NAME = {
    "session": "@sessions",
    "profile": "@profiles",  # of the kind that --search chooses
    **dict.fromkeys(("modelconf", "cheap", "reflect"), "@models"),
    "websearch": "@searches",
    "batch": "@batchnames",
    "topic": "@topics",
    "workdir": "@files",
}
_BY_METAVAR = {"BATCH": "@batches", "SESSION": "@sessions"} | dict.fromkeys(("FILE", "PATH", "DIR"), "@files")

# Sets $spec to what may stand for the word $cur, and $lead to its `--flag=`, given the words before it.
_WALK = r"""
_batchcode_walk() {
  local at= count=0 flag= kind=@models word
  for word in "$@"; do
    [[ $word == --search ]] && kind=@searches
    if [[ -n $flag && $word != -* ]]; then flag=
    elif [[ $word == -* ]]; then
      _batchcode_table "$at:${word//_/-}"
      flag=${spec:+$word}
    else
      _batchcode_table "$at"
      if [[ $count == 0 && " $spec " == *" $word "* ]]; then at=$at/$word; else count=$((count + 1)); fi
    fi
  done
  if [[ $cur == --*=* ]]; then flag=${cur%%=*} lead=${cur%%=*}= cur=${cur#*=}
  elif [[ $cur == -* ]]; then flag=-
  fi
  word=
  if [[ -z $flag && $count == 0 ]]; then _batchcode_table "$at"; word=$spec; fi
  flag=${flag//_/-}
  _batchcode_table "$at:${flag:-$count}"
  spec="$word ${spec/@profiles/$kind}"
}
"""
_BASH = r"""
_batchcode() {
  local line=${COMP_LINE:0:COMP_POINT} words=() cur spec lead= word name i quote=
  for ((i = 0; i <= COMP_CWORD; i++)); do  # bash splits words at = and :
    word=${COMP_WORDS[i]}
    ((i == COMP_CWORD)) && word=${line#"${line%%[![:space:]]*}"}
    if ((i == 0)) || [[ $line == [[:space:]]* ]]; then words+=("$word"); else words[${#words[@]} - 1]+=$word; fi
    line=${line#*"$word"}
  done
  cur=${words[${#words[@]} - 1]}
  local kept=${cur%"$2"}  # the part that readline will not replace
  [[ $kept == *[\"\'] ]] && quote=${kept: -1}
  kept=${kept//[\\\"\']/} cur=${cur//[\\\"\']/}
  _batchcode_walk "${words[@]:1:${#words[@]}-2}"
  COMPREPLY=()
  local IFS=' '
  for word in $spec; do
    case $word in
      @text) ;;
      @files) compopt -o default 2>/dev/null ;;
      @*)
        while IFS= read -r name; do
          name=$lead$name name=${name:${#kept}}
          case $quote in
            '') [[ $name == *[![:alnum:]._-]* ]] && printf -v name %q "$name" ;;
            \') [[ $name == *\'* ]] && continue ;;
            \") [[ $name == *[\"\$\`\!]* ]] && continue ;;
          esac
          COMPREPLY+=("$name")
        done < <(batchcode completion --names="${word#@}" --prefix="$cur" 2>/dev/null) ;;
      "$cur"*) word=$lead$word; COMPREPLY+=("${word:${#kept}}") ;;
    esac
  done
  [[ ${COMPREPLY[0]-} == --*= ]] && compopt -o nospace 2>/dev/null
  return 0
}
complete -F _batchcode batchcode
"""
_ZSH = r"""
_batchcode() {
  local cur=${(Q)PREFIX} spec lead= word
  local -a found
  _batchcode_walk "${(@)words[2,CURRENT-1]}"
  [[ -n $lead ]] && compset -P 1 '*='
  for word in ${=spec}; do
    case $word in
      @text) ;;
      @files) _files ;;
      @*) found+=(${(f)"$(batchcode completion --names=${word#@} --prefix="$cur" 2>/dev/null)"}) ;;
      *) found+=($word) ;;
    esac
  done
  compadd -S '' -- ${(M)found:#--*=}
  compadd -- ${found:#--*=}
  (( compstate[nmatches] ))
}
if [[ $funcstack[1] == _batchcode ]]; then _batchcode "$@"; else compdef _batchcode batchcode; fi
"""
_FISH = r"""
function _batchcode
  set -l at ''; set -l count 0; set -l flag ''; set -l lead ''; set -l kind @models; set -l spec
  set -l cur (commandline -ct)
  for word in (commandline -opc)[2..-1]
    test "$word" = --search; and set kind @searches
    if string match -q -- '-*' $word
      set flag ''
      count (_batchcode_table "$at:"(string replace -a -- _ - $word)) >/dev/null; and set flag $word
    else if test -n "$flag"
      set flag ''
    else if test $count = 0; and contains -- $word (_batchcode_table "$at")
      set at $at/$word
    else
      set count (math $count + 1)
    end
  end
  if string match -q -- '--*=*' "$cur"
    set -l parts (string split -m1 -- = $cur)
    set flag $parts[1]; set lead $flag=; set cur $parts[2]
  else if string match -q -- '-*' "$cur"
    set flag -
  end
  if test -z "$flag"
    test $count = 0; and set spec (_batchcode_table "$at")
    set flag $count
  end
  for word in $spec (_batchcode_table "$at:"(string replace -a -- _ - $flag) | string replace @profiles $kind)
    switch $word
      case @text
      case @files
        printf '%s\n' $lead(__fish_complete_path "$cur")
      case '@*'
        printf '%s\n' $lead(batchcode completion --names=(string sub -s 2 $word) 2>/dev/null)
      case '*'
        printf '%s\n' $lead$word
    end
  end
end
complete -c batchcode -e
complete -c batchcode -f -a '(_batchcode)'
"""


def _values(action: Action) -> Sequence[str]:
    from batchcode.settings.table import SearchSettings, Settings

    name = action.option_strings[0][2:].replace("-", "_") if action.option_strings else action.dest
    fields = {**SearchSettings.fields, **Settings.fields}
    if name == "unset":
        return list(fields)
    if source := _BY_NAME.get(name) or _BY_METAVAR.get(str(action.metavar)):
        return [source]
    if action.choices:
        return list(map(str, action.choices))
    if re.fullmatch(r"\w+(\|\w+)+", str(action.metavar)):
        return str(action.metavar).split("|")
    return (fields[name].rule.choices if name in fields else ()) or ["@text"]


def _entries(path: str, node: Command | Group) -> Iterator[tuple[str, Sequence[str]]]:
    if isinstance(node, Group):
        yield path, list(node.members)
        for name, member in node.members.items():
            yield from _entries(f"{path}/{name}", member)
        yield from _entries(path, node.default) if node.default else [(f"{path}:-", ["--help"])]
        return
    parser, flags = Parser("batchcode", node), ["--help"]
    for position, action in enumerate(each for each in parser.arguments if not each.option_strings):
        yield f"{path}:{position}", _values(action)
    for action in (each for each in parser.arguments if each.option_strings):
        flag, is_setting = action.option_strings[0], action.default is SUPPRESS
        if action.dest == "help" or (action.help is SUPPRESS and not is_setting):
            continue
        flags.append(flag if action.nargs == 0 else f"{flag}=")
        if action.nargs != 0:
            yield f"{path}:{flag.replace('_', '-')}", _values(action)
    yield f"{path}:-", flags


def _table() -> dict[str, list[str]]:
    """Returns each list of words, with the keys that share it."""
    root = Group("", "", {name: main.load(name) for name in main.COMMANDS})
    keys: dict[str, list[str]] = {}
    for key, words in {**dict(_entries("", root)), ":-": ["--help", "--version"]}.items():
        keys.setdefault(" ".join(words), []).append(f"'{key}'")
    return keys


def _script(shell: str) -> str:
    if shell == "fish":
        cases = _table().items()
        arms = "".join(f"    case {' '.join(keys)}\n      printf '%s\\n' {words}\n" for words, keys in cases)
        return f'function _batchcode_table\n  switch "$argv[1]"\n{arms}  end\nend\n{_FISH}'
    arms = "".join(f"    {'|'.join(keys)}) spec='{words}' ;;\n" for words, keys in _table().items())
    table = f'_batchcode_table() {{\n  case "$1" in\n{arms}    *) spec= ;;\n  esac\n}}\n{_WALK}'
    return table + _BASH if shell == "bash" else f"#compdef batchcode\n{table}{_ZSH}"


def _names(kind: str) -> list[str]:
    """Takes no lock and makes no file: Tab must neither wait for a batch nor set up a home."""
    if kind == "topics":
        from batchcode.cli.commands.help import topics

        return topics()
    if kind == "sessions":
        from batchcode.store.index import Index, index_path

        index = Index(locate(), codec.parse(files.read(index_path(locate())) or b""))
        return [name for name in index.names if name not in index.unlisted]
    if kind in ("batches", "batchnames"):
        from batchcode.store.batches import all_batches

        names = [name for batch in all_batches(locate()) if (name := batch.name())]
        return ["last", *names] if kind == "batches" else names
    from batchcode.settings.profiles import MODEL, SEARCH, Profiles

    return Profiles(locate(), SEARCH if kind == "searches" else MODEL).names()


def _declare(parser: Parser) -> None:
    shells = ("bash", "zsh", "fish")
    parser.add_argument("shell", nargs="?", choices=shells, metavar="|".join(shells), help="Your shell.")
    kinds = ("sessions", "batches", "batchnames", "models", "searches", "topics")
    parser.flag("--names", SUPPRESS, choices=kinds)  # for the scripts
    parser.flag("--prefix", SUPPRESS, default="")


def _completion(arguments: Namespace) -> None:
    if arguments.shell:
        terminal.out(_script(arguments.shell).rstrip())
    elif not arguments.names:
        raise Failure("INVALID_ARGUMENT", "No shell is named.", "Choose from: bash, zsh, fish.")
    else:
        try:
            names = _names(arguments.names)
        except ValueError:  # no index yet, or a damaged one, which every other command reports
            names = []
        terminal.out(*(name for name in names if name.startswith(arguments.prefix)))


_EXAMPLE = """eval "$(batchcode completion bash)"   # in ~/.bashrc
eval "$(batchcode completion zsh)"    # in ~/.zshrc, after compinit
batchcode completion fish > ~/.config/fish/completions/batchcode.fish"""
_SUMMARY = (
    "Print a script that completes commands, flags, their values, and session, batch and profile names."
)
COMMANDS = {"completion": Command(_SUMMARY, _EXAMPLE, _declare, _completion)}
