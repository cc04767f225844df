# shellcheck shell=bash disable=SC2034
SERVER6=fd00:5e::1
SYSLOG=/run/syslog

# expect STATUS PATTERN COMMAND...: the command exits so, and its output, left in $output, matches.
expect() {
    local wanted=$1 pattern=$2 status=0
    shift 2
    output=$(trap - ERR && "$@" 2>&1) || status=$?
    [[ $status == "$wanted" && $output =~ $pattern ]] && return
    printf '  %s\n  wanted %s and /%s/, got %s and:\n%s\n' "$*" "$wanted" "$pattern" "$status" "$output"
    return 1
}

# refused STATUS PATTERN COMMAND...: the same, in one line, with nothing left mounted.
refused() {
    expect "$@"
    [[ $output != *$'\n'* ]]
    unmounted
}

eventually() {
    local deadline=$((SECONDS + 60))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || return
        sleep 0.2
    done
}

mounted() { [[ $(</proc/mounts) == *' fuse.rdma-fuse '* ]]; }
unmounted() { ! mounted; }
daemon_of() { rdma-fuse status "$1" --json | jq .pid; }
ended() { [[ ! -e /proc/$1/exe ]]; }
as_user() { setpriv --reuid nobody --regid nogroup --clear-groups "$@"; }
fstab() { printf '%s\n' "$@" >/etc/fstab; }
server_has_no_clients() { ! compgen -G '/proc/fs/nfsd/clients/*'; }
