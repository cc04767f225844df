# shellcheck shell=bash
# Completion for rdma-fuse(8).

# The options in --help, with "=" after those that take a value.
_rdma_fuse_options() {
    "$1" --help | sed -n '/^Options/,/^Accepted/s/^  \([^ ]\+\( [^ ]\+\)*\).*/\1/p' | tr ' ' '\n' |
        sed 's/=.*/=/; s/^\[no\]\(.*\)/\1\nno\1/'
}

_rdma_fuse() {
    # shellcheck disable=SC2034  # _init_completion sets them all
    local cur prev words cword choices='' prefix=''
    _init_completion -n := || return
    if [[ $prev == -o ]]; then
        [[ $cur == *,* ]] && prefix=${cur%,*},
        cur=${cur##*,}
        choices=$(_rdma_fuse_options "$1")
        compopt -o nospace
    elif [[ $cur == --format=* ]]; then
        cur=${cur#*=}
        choices='text json prometheus mountstats'
    elif ((cword == 1)); then
        choices='status stats doctor --help --version'
    elif [[ $cur == -* ]]; then
        case ${words[1]} in
        status) choices=--json ;;
        stats) choices=--format= && compopt -o nospace ;;
        doctor) choices=-o ;;
        *) choices='-o -s --foreground --verbose' ;;
        esac
    elif [[ ${words[1]} == stat[su]* ]]; then
        local point
        while read -r point; do
            printf -v point %b "$point"
            [[ $point == "$cur"* ]] && COMPREPLY+=("$(printf %q "$point")")
        done < <(findmnt -rn -t fuse.rdma-fuse -o TARGET)
        return 0
    elif [[ ${words[1]} != doctor ]]; then
        _filedir -d
        return
    fi
    # Readline replaces only what follows the last "=".
    mapfile -t COMPREPLY < <(compgen -P "${prefix##*[=:]}" -W "$choices" -- "$cur")
}

complete -F _rdma_fuse rdma-fuse
