# shellcheck shell=bash disable=SC2154
# The daemon's start and end, and its control socket.

test_sigterm_writes_out_and_unmounts() {
    rdma-fuse -f server:/data /data -o nconnect=1,debug 2>/run/log &
    local daemon=$! file
    eventually rdma-fuse status /data
    exec {file}>/data/pending
    echo written >&"$file"
    kill -TERM $daemon
    wait $daemon
    unmounted
    [[ $(<"$EXPORT/data/pending") == written ]]
    server_has_no_clients
    expect 0 'debug: .*WRITE' cat /run/log
    expect 1 '^$' grep /data /run/mount/utab
}

test_an_old_daemon_leaves_its_successor_alone() {
    rdma-fuse server:/data /data -o nconnect=1
    local old file
    old=$(daemon_of /data)
    exec {file}>/data/held
    umount -l /data
    rdma-fuse server:/data /data -o nconnect=1
    kill -TERM "$old"
    eventually ended "$old"
    expect 0 ready rdma-fuse status /data
    umount /data
}

test_the_control_socket_serves_only_root_and_the_owner() {
    rdma-fuse server:/data /data -o nconnect=1
    local device name
    device=$(findmnt -rn -o MAJ:MIN /data)
    name=$(grep -om 1 "rdma-fuse/$device/.*" /proc/net/unix)
    local socket="ABSTRACT-CONNECT:${name//:/\\:},type=5"
    expect 0 '"connections"' socat -t 20 - "$socket" < <(printf report)
    [[ $(printf report | as_user socat -t 20 - "$socket" 2>/dev/null || true) == '' ]]
    expect 1 'only root and the owner' as_user rdma-fuse status /data

    # Another user's socket, with a name that is tried first, is never asked.
    setpriv --reuid nobody socat -u "ABSTRACT-LISTEN:rdma-fuse/${device/:/\\:}/0,type=5" - >/run/overheard &
    eventually grep -q "@rdma-fuse/$device/0$" /proc/net/unix
    expect 0 ready rdma-fuse status /data
    wait $!
    [[ ! -s /run/overheard ]]
    umount /data
}

# The cases from here on leave state on the server or restart it, so their names sort last.

test_y_mounting_again_replaces_a_dead_mount() {
    fstab 'server:/data /data rdma-fuse nconnect=1,_netdev'
    mount -a
    echo kept >/data/closed
    local daemon
    daemon=$(daemon_of /data)
    kill -KILL "$daemon"
    eventually ended "$daemon"
    expect 32 'if it has died, mount again' rdma-fuse status /data
    expect 0 '^$' mount -a
    expect 0 kept cat /data/closed
    umount /data
    unmounted
}

test_z_while_the_server_is_gone() {
    mkdir -p /mnt/lazy /mnt/late /mnt/patient
    rdma-fuse server:/data /data -o nconnect=1,noac
    rdma-fuse server:/data /mnt/lazy -o nconnect=1,noac
    local forced lazy reader patient
    forced=$(daemon_of /data) lazy=$(daemon_of /mnt/lazy)
    ln -sfn /data/ /run/link
    rpc.nfsd 0

    cat /data/anything 2>/dev/null &
    reader=$!
    eventually eval 'rdma-fuse status /data | grep -q unreachable'
    expect 0 unreachable timeout 20 rdma-fuse status /run/link/.
    fstab 'server:/data /data rdma-fuse _netdev'
    expect 0 '^$' timeout 20 mount -a
    expect 0 '^$' timeout 20 umount -l /mnt/lazy
    expect 0 '^$' timeout 20 umount -f /data
    unmounted
    if wait $reader; then false; fi

    refused 32 'listen' mount -t rdma-fuse -o bg,retry=0 server:/data /mnt/late
    fstab 'server:/data /mnt/late rdma-fuse bg,nconnect=1,_netdev'
    expect 0 'trying again in the background' mount -a
    expect 0 'already waiting' mount -a
    mount -t rdma-fuse -o retry=2,nconnect=1 server:/data /mnt/patient 2>/run/log &
    patient=$!
    eventually grep 'trying again for 2 min' /run/log
    eventually ended "$forced"

    nfsd_start
    wait $patient
    eventually rdma-fuse status /mnt/late
    umount /mnt/patient /mnt/late
    unmounted
    eventually ended "$lazy"
}
