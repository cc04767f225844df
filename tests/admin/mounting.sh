# shellcheck shell=bash disable=SC2154
# mount(8), umount(8) and fstab.

test_a_line_in_fstab() {
    fstab 'server:/data  /data  rdma-fuse  vers=4.2,proto=rdma,nconnect=8,hard,_netdev,nofail  0 0'
    expect 0 '^$' mount -a
    expect 0 '^$' mount -a
    expect 0 '^server:/data fuse.rdma-fuse rw,relatime,[^ ]*default_permissions,allow_other[a-z_=0-9,]*$' \
        findmnt -rnv -o SOURCE,FSTYPE,OPTIONS /data
    expect 0 $'\nserver:/data ' df /data
    expect 0 'mounted already' mount -v /data
    expect 32 'already mounted' rdma-fuse server:/data /data
    expect 32 'server:/data is already mounted' mount -t rdma-fuse server:/ /data

    head -c 3000000 /dev/urandom >/run/sample
    cp /run/sample /data/copy
    cmp /run/sample "$EXPORT/data/copy"
    cp /run/sample "$EXPORT/data/original"
    cmp /run/sample /data/original
    check_reports /data

    local daemon
    daemon=$(daemon_of /data)
    [[ $(<"/proc/$daemon/oom_score_adj") == -1000 && $(<"/proc/$daemon/comm") == rdma-fuse ]]
    expect 0 "rdma-fuse\[$daemon\]: .*rxe0" cat "$SYSLOG"
    expect 0 '^$' umount /data
    server_has_no_clients
    eventually ended "$daemon"
}

check_reports() {
    expect 0 'server:/data on /data: ready.*vers=4.2,proto=rdma,port=20049,nconnect=8.*rxe0' rdma-fuse status "$1"
    expect 0 '"numa_node"' rdma-fuse status "$1/" --json
    expect 0 true jq '.connections | length == 8 and (.[0] | .state == "connected" and .device == "rxe0")' <<<"$output"
    expect 0 '^\{' rdma-fuse stats "$1" --format=json
    expect 0 true jq '.counters.server_bytes_written == 3000000 and .calls.READ.calls > 0' <<<"$output"
    expect 0 'written +2.9 MiB.*WRITE +[1-9]' rdma-fuse stats "$1"
    expect 0 'rdma_fuse_bytes_written_total\{[^}]*\} 3000000' rdma-fuse stats "$1" --format=prometheus
    expect 0 'in the last' grep -m 1 'in the last' <(rdma-fuse stats "$1" 0.2)
    rdma-fuse stats "$1" --format=mountstats >/run/mountstats
    expect 0 'client wrote 3000000 bytes via NFS WRITE.*WRITE:' mountstats --file /run/mountstats "$1"
}

test_helper_flags() {
    expect 0 'nothing was mounted' mount -fv -t fuse.rdma-fuse server:/data /data
    unmounted
    refused 1 "unknown option 'zebra'" mount -t rdma-fuse -o zebra server:/data /data
    refused 1 'sec=krb5' mount -s -t rdma-fuse -o sec=krb5 server:/data /data
    expect 0 "ignoring unknown option 'zebra'.*mounted server:/data on /data" \
        mount -snv -t fuse.rdma-fuse -o zebra server:/data /data

    # While a bind mount keeps the file system, there is no goodbye to wait for.
    mount --bind /data /mnt
    expect 0 '^$' umount /data
    expect 0 ready rdma-fuse status /mnt
    umount -c /mnt
    server_has_no_clients
}

# Left to itself, umount(8) would not find the helper for a mount that has no _netdev.
test_umount_runs_the_helper_for_any_mount() {
    rdma-fuse server:/data /data -o nconnect=1
    expect 0 _netdev findmnt --mtab /data
    expect 32 'fuser -vm /data' env -C /data umount /data
    expect 32 'now read-only' env -C /data umount -r /data
    expect 0 ' ro,nosuid,nodev' findmnt /data
    umount /data
    server_has_no_clients
    expect 1 '^$' grep /data /run/mount/utab
}

test_remount() {
    fstab 'server:/data /data rdma-fuse nconnect=2,noexec,nodev,_netdev'
    mount /data
    local daemon
    daemon=$(daemon_of /data)
    mount -o remount,ro /data
    expect 1 'Read-only' touch /data/remounted
    expect 0 "pid $daemon,.* ro,nodev,noexec" rdma-fuse status /data
    expect 1 'remount cannot change to soft' mount -o remount,soft /data
    fstab
    mount -o remount,rw,nosymfollow /data
    expect 0 ' rw,nodev,noexec,relatime,nosymfollow' findmnt /data
    touch /data/remounted
    [[ -e $EXPORT/data/remounted ]]
    umount /data
}

test_set_user_id_programs_work_as_the_line_says() {
    install -m 4755 /usr/bin/id "$EXPORT/data/id"
    mount -t rdma-fuse -o defaults,nconnect=1 server:/data /data
    expect 0 '^0$' as_user /data/id -u
    mount -o remount,nosuid /data
    expect 0 '^65534$' as_user /data/id -u
    umount server:/data
}

# The kernel's client shows each of these as server:/data, so mount(8) does not know the line.
test_mount_a_leaves_a_kernel_mount_of_the_line_alone() {
    ln -sfn /data "$EXPORT/link"
    local source
    for source in server:data server:/link; do
        fstab "$source /data nfs4 proto=rdma,port=20049,nconnect=1"
        mount -a
        sed -i s/nfs4/rdma-fuse/ /etc/fstab
        expect 0 '^$' mount -a
        unmounted
        umount /data
        mount -a
        [[ $(stat -c %i /data) == $(stat -c %i "$EXPORT/data") ]]
        umount /data
    done
}

test_mount_a_with_bind_mounts_and_a_covered_mount() {
    mkdir -p "$EXPORT/data/part"
    fstab 'server:/data /data rdma-fuse nconnect=1' '/data/part /mnt none bind'
    mount -a
    expect 0 '^$' mount -a
    expect 0 '^2$' grep -c fuse.rdma-fuse /proc/mounts
    umount /mnt
    fstab 'server:/data /data rdma-fuse nconnect=1' 'cover /data tmpfs defaults'
    mount -a
    expect 0 '^$' mount -a
    expect 0 '^fuse.rdma-fuse.tmpfs$' findmnt -n -o FSTYPE /data
    umount /data
    umount /data  # with no helper, since the row in utab has gone with the cover
    eventually server_has_no_clients
}

test_an_export_that_becomes_writable() {
    mkdir -p "$EXPORT/thawing" /mnt/bound /mnt/kept /mnt/eager
    mount -t tmpfs thawing "$EXPORT/thawing"
    exportfs -o ro,fsid=7 "*:$EXPORT/thawing"
    mount -t rdma-fuse -o nconnect=1 server:/thawing /data
    mount -t rdma-fuse -o nconnect=1,actimeo=1 server:/thawing /mnt/eager
    mount --bind /mnt/eager /mnt/bound
    mount -t rdma-fuse -o nconnect=1,actimeo=1 server:/thawing /mnt/kept
    mount -o remount,ro /mnt/kept
    expect 1 '^$' as_user test -w /data
    expect 0 ' ro,relatime' rdma-fuse status /data

    exportfs -o rw,fsid=7 "*:$EXPORT/thawing"
    mount -o remount,rw /data
    touch /data/remounted
    eventually touch /mnt/bound/unasked
    expect 0 $'^remounted\nunasked$' ls "$EXPORT/thawing"
    eventually grep -q ' /mnt/kept .* rw,user_id' /proc/self/mountinfo
    expect 1 'Read-only' touch /mnt/kept/refused
    umount -c /data /mnt/bound /mnt/eager /mnt/kept
    exportfs -u "*:$EXPORT/thawing"
}

test_nfsmount_conf_applies() {
    trap 'rm /etc/nfsmount.conf' EXIT
    printf '%s\n' '[ Server "server" ]' 'Proto=Tcp' 'rsize=32k' '[ MountPoint "/mnt" ]' 'Sec=krb5p' >/etc/nfsmount.conf
    refused 1 'only sec=sys.*nfsmount.conf adds' mount -t rdma-fuse server:/data /mnt
    mount -t rdma-fuse -o rsize=65536 server:/data /data
    expect 0 'proto=tcp,.*rsize=65536' rdma-fuse status /data
    umount /data
}

test_user_mounts() {
    install -d -o nobody /home/data
    fstab 'server:/data /home/data rdma-fuse user,noauto,_netdev'
    ulimit -l 65536
    refused 32 'needs write access' as_user rdma-fuse server:/data /data
    as_user mount /home/data
    as_user touch /home/data/mine
    [[ $(stat -c %U "$EXPORT/data/mine") == nobody ]]
    expect 2 'Permission denied' ls /home/data
    expect 0 permissions=server as_user rdma-fuse status /home/data
    expect 0 ready rdma-fuse status /home/data
    as_user umount /home/data
    unmounted
    server_has_no_clients
}

test_names_and_addresses() {
    mkdir -p "$EXPORT/my data, too" '/mnt/my mount'
    echo spaced >"$EXPORT/my data, too/file"
    fstab "[$SERVER6]:/my\\040data,\\040too/ /mnt/my\\040mount/ rdma-fuse proto=rdma6,nconnect=1,_netdev"
    mount -a
    expect 0 '^$' mount -a
    expect 0 spaced cat '/mnt/my mount/file'
    expect 0 "\[$SERVER6\]:20049" rdma-fuse status '/mnt/my mount'
    umount '/mnt/my mount'

    # The first address has no route.
    printf '%s several\n' 198.51.100.1 "$SERVER" >>/etc/hosts
    echo 'multi on' >/etc/host.conf
    rdma-fuse several:/data /data -o nconnect=1
    umount /data
}

test_options_pasted_from_a_kernel_mount() {
    mount -t nfs4 -o proto=rdma,port=20049,vers=4.1,soft,actimeo=5 server:/data /mnt
    local options
    options=$(findmnt -n -o OPTIONS /mnt)
    umount /mnt
    rdma-fuse server:/data /data -o "$options"
    expect 0 'vers=4.1,proto=rdma,.*soft,.*acregmax=5' rdma-fuse status /data
    umount /data
}
