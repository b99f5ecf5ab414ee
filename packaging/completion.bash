# Bash completion for sheaf. Commands, options and link kinds are read from its --help.
# shellcheck shell=bash disable=SC2207

# Prints each option of a help text, with the name of its value if it takes one.
_sheaf_options() {
    sed -nE 's/^ {2,6}((-[[:alnum:]]), )?(--[a-z0-9-]+)( ([^ ]+))?.*/\3 \5\n\2 \5/p' <<<"$1" |
        grep '^-'
}

_sheaf_link() {
    case $cur in
    *,*) ;;
    ring:* | vhost:* | stream:*)
        cur=${cur#*:}
        _filedir
        ;;
    *)
        COMPREPLY=($(compgen -W "$(sed -nE '/^  Kinds /,/^  Options /{/^  Options /d
            s/^  Kinds//; s/\([^)]*\)//g; s/:[A-Z]+/:/g; s/,//g; p}' <<<"$1")" -- "$cur"))
        compopt -o nospace
        ;;
    esac
}

_sheaf() {
    # shellcheck disable=SC2034 # _init_completion sets them all
    local cur prev words cword split help name value at
    _init_completion -s -n : || return
    local program=${1/#\~/$HOME} commands
    commands=$("$program" --help 2>/dev/null | sed -nE '/^SPEC/q; s/^  ([a-z-]+)  .*/\1/p')
    if ((cword == 1)); then
        COMPREPLY=($(compgen -W "$commands" -- "$cur"))
        return
    fi
    grep -qxF -- "${words[1]}" <<<"$commands" || return 0

    help=$("$program" "${words[1]}" --help 2>/dev/null)
    local -A values=()
    while read -r name value; do
        [[ -z $name ]] || values[$name]=$value
    done < <(_sheaf_options "$help")

    # For run and exec, the first word that is no option starts another command.
    if [[ ${help%%$'\n'*} == *COMMAND* ]]; then
        for ((at = 2; at <= cword; at++)); do
            if [[ ${words[at - 1]} == -- || ${words[at]} != -* ]]; then
                _sheaf_other_command "$at"
                return
            fi
            [[ -z ${values[${words[at]}]-} ]] || ((at++))
        done
    fi

    case ${values[${prev:-none}]-} in
    "") COMPREPLY=($(compgen -W "$(printf '%s\n' "${!values[@]}" | grep '^--')" -- "$cur")) ;;
    SPEC) _sheaf_link "$help" ;;
    FILE | PATH) _filedir ;;
    NAME) [[ $prev != -C && $prev != --congestion ]] || COMPREPLY=($(compgen -W "bbr cubic" -- "$cur")) ;;
    esac
}

# `words` is not split at colons and equals signs, but _command_offset counts in COMP_WORDS, which is.
_sheaf_other_command() {
    local before offset=0
    printf -v before %s "${words[@]:0:$1}"
    while [[ $before ]] && ((offset < COMP_CWORD)); do
        before=${before:${#COMP_WORDS[offset]}}
        ((offset++))
    done
    _command_offset "$offset"
}

complete -F _sheaf sheaf
