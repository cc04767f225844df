# shellcheck shell=bash disable=SC2154
# Bad input, as a mount and doctor report it.

# Runs before the lab has an RDMA device.
without_a_device() {
    refused 32 'add proto=tcp.*no RDMA device' rdma-fuse "$SERVER:/" /mnt
    expect 32 'ok +FUSE.*FAIL +device .*add proto=tcp.*no RDMA device' rdma-fuse doctor "$SERVER:/"
}

test_bad_command_lines() {
    refused 1 'usage: rdma-fuse SERVER:/PATH' rdma-fuse server:/data
    refused 1 '--zebra is not understood' rdma-fuse --zebra server:/data /data
    refused 1 "did you mean 'nconnect'" rdma-fuse server:/data /data -o nconect=2
    refused 1 'not an rdma-fuse mount point' rdma-fuse status /data
    refused 1 'interval' rdma-fuse stats /data soon
    refused 32 'mount point /nowhere: No such file' rdma-fuse server:/data /nowhere
    refused 32 'mount point /etc/hosts: Not a directory' rdma-fuse server:/data /etc/hosts
}

# both STEP PATTERN ARG...: mounting fails, and doctor blames that step in the same words.
both() {
    local step=$1 pattern=$2
    shift 2
    refused 32 "$pattern" "${runner[@]}" rdma-fuse "$@" /home/data
    expect 32 "FAIL +$step +.*$pattern" "${runner[@]}" rdma-fuse doctor "$@"
}

test_each_obstacle_is_named() {
    local runner=()
    install -d -o nobody /home/data
    both name 'nowhere.invalid' nowhere.invalid:/
    both route 'route' 198.51.100.1:/
    both listener 'listen' server:/ -o port=20050
    both listener 'listen' server:/ -o proto=tcp,port=20050
    both listener 'port for TCP; add proto=tcp, or leave out port= for RDMA$' server:/ -o port=2049
    both export '/missing' server:/missing

    mkdir -p "$EXPORT/locked/inside"
    chmod 700 "$EXPORT/locked"
    runner=(as_user)
    ulimit -l 65536
    both export 'denie' server:/locked/inside
    ulimit -l 64
    both memlock 'memlock' server:/data
    server_has_no_clients
}

test_doctor_on_a_sound_path() {
    fstab 'server:/data/ /data rdma-fuse _netdev' 'server:/other /other rdma-fuse vers=3'
    local step pattern=''
    for step in FUSE device memlock route MTU listener version export transfer fstab; do pattern+="ok +$step .*"; done
    expect 0 "${pattern}warn +fstab +the line for /other: option vers=3" rdma-fuse doctor server:/data
    fstab 'server:/data /data fuse.rdma-fuse defaults'
    expect 0 'ok +fstab .*waits for the network' rdma-fuse doctor server:/data
    chmod -x /usr/lib/systemd/system-generators/rdma-fuse-generator
    expect 32 'ok +transfer +1024 KiB.*FAIL +fstab .*lacks _netdev' rdma-fuse doctor server:/data -o proto=tcp
    server_has_no_clients
}
