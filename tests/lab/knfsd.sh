# shellcheck shell=bash
# Source this inside the guest. `knfsd_up [NETDEV]` exports $EXPORT as $SERVER:/ over RDMA
# (port 20049, device rxe0) and TCP (port 2049). $EXPORT is a tmpfs unless something is mounted there.
# Environment: EXPORT_OPTIONS (no_root_squash), LEASE_SECONDS (90).
SERVER=192.0.2.1
EXPORT=/srv/export

# rxe_up NAME NETDEV: gives NETDEV the server's address and a soft-RoCE device.
rxe_up() {
    ip link set "$2" mtu 9000 up
    ip addr add $SERVER/24 dev "$2"
    rdma link add "$1" type rxe netdev "$2"
    # The kernel gives the device its addresses in the background, and until then there is no route.
    until grep -qs ':ffff:' /sys/class/infiniband/"$1"/ports/1/gids/[0-3]; do sleep 0.05; done
}

nfsd_start() {
    rpc.nfsd -N 3 --rdma=20049 --grace-time 10 --lease-time "${LEASE_SECONDS:-90}" 8
}

knfsd_up() {
    modprobe -a dummy virtio_net rdma_rxe rdma_ucm nfsd rpcrdma nfsv4
    ip link set lo up
    ip link add dummy9 type dummy
    rxe_up rxe0 "${1:-dummy9}"
    mkdir -p $EXPORT /var/lib/nfs/v4recovery
    mountpoint -q $EXPORT || mount -t tmpfs -o size=3G,mode=1777 export $EXPORT
    mount -t nfsd nfsd /proc/fs/nfsd
    echo "$EXPORT *(rw,fsid=0,no_subtree_check,${EXPORT_OPTIONS:-no_root_squash})" >/etc/exports
    exportfs -ra
    rpc.mountd -N 3
    nfsd_start
}

# Ends the grace period. knfsd refuses if that is already over, and a recent one makes us wait it out.
end_grace() {
    until [[ $(</proc/fs/nfsd/v4_end_grace) == Y ]]; do
        echo Y 2>/dev/null >/proc/fs/nfsd/v4_end_grace || sleep 0.2
    done
}
