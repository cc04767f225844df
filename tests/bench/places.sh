# shellcheck shell=bash disable=SC2034,SC2154  # shares its variables with ./suite
# The servers and mounts that ./suite measures on. `data` is the workloads' folder as the server
# sees it, and `root` the same through the current mount.

# shellcheck source=tests/lab/knfsd.sh
. "$here/../lab/knfsd.sh"
workload=$build/tests/bench/workload program=$build/rdma-fuse
daemon='' attached=false as_user=() as_owner=()

server() {
    if [[ $place == pair ]]; then "$here/../faults/on-server" "BENCH_SCALE=$scale ${*@Q}"; else "$@"; fi
}

set_up_guest() {
    if [[ $place == pair ]]; then
        modprobe -a rpcrdma nfsv4
        tc qdisc add dev eth0 root netem delay "$delay" limit 100000 || return
        server install "$workload" /run/
    else
        if $disk; then modprobe ext4 && mkdir -p $EXPORT && mount /dev/vda $EXPORT || return; fi
        knfsd_up dummy9 || return
    fi
    install "$workload" /run/
    [[ ! -f $program ]] || install "$program" /run/
    workload=/run/workload program=/run/rdma-fuse
    source=$SERVER:/ transport=proto=rdma,port=20049 data=$EXPORT/bench mountpoint=/run/mnt
    export BENCH_TMP=/run/bench
    install -d -m 1777 $BENCH_TMP $mountpoint
    cd /run || return
    ulimit -l unlimited

    [[ -n $user ]] || { server mkdir $data && return; }
    echo "bench:x:1500:1500::/nonexistent:/bin/sh" >>/etc/passwd
    chown 1500 $mountpoint
    as_user=(setpriv --reuid 1500 --regid 1500 --clear-groups)
    if [[ $user == own ]]; then
        as_owner=("${as_user[@]}" sh -c 'umask 077 && exec "$@"' sh)
        server install -d -m 700 -o 1500 -g 1500 $data
    else
        as_owner=(setpriv --reuid 1501 --regid 1501 --clear-groups)
        server install -d -m 1777 $data
    fi
}

set_up_native() {
    local port=2049
    source=127.0.0.1:/export transport=proto=tcp,port=$port
    data=$BENCH_TMP/export/bench mountpoint=$BENCH_TMP/mnt
    mkdir -p "$data" "$mountpoint"
    GANESHA_STATE=$BENCH_TMP "$here/../lab/ganesha" "$BENCH_TMP/export" $port &
    local ganesha=$!
    until grep -qs 'NFS SERVER INITIALIZED' "$BENCH_TMP/log"; do
        kill -0 $ganesha && sleep 0.1 || return
    done
}

clean_dirs() {
    rm -rf "$BENCH_TMP"
    for i in "${!dirs[@]}"; do rm -rf "${dirs[i]}/rdma-fuse-bench.$$.$i"; done
}

set_up() {
    [[ $place == native || $place == dirs ]] || { set_up_guest; return; }
    BENCH_TMP=$(mktemp -d) && export BENCH_TMP
    if [[ $place == dirs ]]; then trap clean_dirs EXIT; else set_up_native; fi
}

# prepare NAME ACCESS MOUNT: makes the workload's files, unless an earlier run left them.
prepare() {
    local as=("${as_owner[@]}") i=0
    [[ $2 == writes && $user == other ]] && as=("${as_user[@]}")
    if [[ $place == dirs ]]; then
        [[ $3 == second ]] && i=1
        mountpoint=${dirs[i]} data=${dirs[i]}/rdma-fuse-bench.$$.$i
        mkdir -p "$data"
    fi
    # Ganesha does not notice changes made behind it, so there the files go through a mount.
    if [[ $place == native ]]; then
        attach ours && "$workload" prepare "$1" "$root" && detach
        return
    fi
    server "${as[@]}" "$workload" prepare "$1" "$data" || return
    if $disk || [[ $place == pair ]]; then server sync -f "$data"; fi
}

attach() {
    local kind=${1%%:*} all=vers=4.2,${transport:-} as=()
    [[ $kind == ours || $kind == un* ]] && all+=${options:+,$options}
    [[ $1 == *:* ]] && all+=,${1#*:}
    root=$mountpoint/bench
    case $kind in
    first | second)
        root=$data
        if $remount; then umount "$mountpoint" && mount "$mountpoint" || return; fi
        sync
        [[ ! -w /proc/sys/vm/drop_caches ]] || echo 3 >/proc/sys/vm/drop_caches
        return ;;
    kernel) mount -t nfs -o "$all" "$source" "$mountpoint" || return ;;
    tuned)
        mount -t nfs -o "nconnect=4,$all" "$source" "$mountpoint" || return
        echo 16384 >"/sys/class/bdi/$(mountpoint -d "$mountpoint")/read_ahead_kb" ;;
    *)
        [[ $kind == unprivileged ]] && as=("${as_user[@]}")
        [[ $kind == unpolled ]] && as=(taskset --cpu-list 0)
        "${as[@]}" "$program" "$source" "$mountpoint" -f -o "$all" 2>>"$out/daemon.log" &
        daemon=$!
        until [[ $(</proc/self/mounts) == *" $mountpoint "* ]]; do
            kill -0 $daemon 2>/dev/null && sleep 0.02 || return
        done
        "${as[@]}" stat -f "$mountpoint" >/dev/null ;;
    esac
    attached=true
}

# Returns once the client has told the server goodbye.
detach() {
    local status=0
    if $attached; then umount -i "$mountpoint" || { status=1 && umount -ifl "$mountpoint"; }; fi
    [[ -z $daemon ]] || wait $daemon || status=1
    attached=false daemon=''
    return $status
}
