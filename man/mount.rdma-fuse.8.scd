mount.rdma-fuse(8)

# NAME

mount.rdma-fuse, umount.rdma-fuse - mount and umount helpers for rdma-fuse

# SYNOPSIS

*mount.rdma-fuse* _SERVER_:/_PATH_ _MOUNTPOINT_ [*-sfnv*] [*-N* _NAMESPACE_] [*-o* _OPTIONS_]++
*umount.rdma-fuse* _MOUNTPOINT_ [*-flnrv*] [*-N* _NAMESPACE_]

# DESCRIPTION

*mount*(8) and *umount*(8) run these for the types *rdma-fuse* and
*fuse.rdma-fuse*. They look for them only in _/sbin_. The mount table shows
either type as *fuse.rdma-fuse*. *rdma-fuse*(8) has the options and exit codes.

# MOUNTING

*-s*
	Pass over unknown options.

*-f*
	Check the options, and mount nothing.

*-v*
	Say what was mounted.

*-n*, *-t* _TYPE_
	Accepted without effect.

*-N* _NAMESPACE_
	Work in the mount namespace at this path.

If the export is on the mount point already, through this client or the
kernel's, the helper succeeds and changes nothing, whatever the options. A mount
whose daemon has died is replaced, though bind mounts of it must be made again.
*mount -a* runs the helper for each of root's mounts, because the mount table
gives their root as _/rdma-fuse_. *findmnt*(8) shows that in brackets after the
source, unless given *-v*.

A line with *user* in *fstab*(5) is mounted by a daemon that runs as that user.
They need write access to the mount point, and nobody else can use the mount.

# UNMOUNTING

The helper returns once the daemon has written everything and ended its session
with the server, and fails if data was lost. It does not wait while a bind mount
or another namespace keeps the file system. For a bind mount, *umount*(8) runs
the helper only if given *-c*.

*-l*
	Detach the mount and return at once. The daemon serves the files that are
	still open, and then finishes by itself.

*-f*
	Fail every waiting and later request, and detach the mount even if it is
	busy. The daemon gives the server five more seconds, and then drops what is
	unwritten. For an ordinary user, open files keep working, as with *-l*.

*-r*
	If the mount is busy, make it read-only. The exit status is still 32.

# SYSTEMD

systemd knows only the kernel's client for a network file system. So
*rdma-fuse-generator* has it order each line of *fstab*(5) after the network, and
treat *bg* as it does for NFS. It works when installed under _/usr_ or
_/usr/local_. Otherwise give each line *\_netdev*, and use *nofail* in place of
*bg*. In a mount unit of your own, use *Type=rdma-fuse* and put *\_netdev* in
*Options=*.

A mount unit keeps its daemon. When root mounts by hand or through autofs, the
daemon moves to a unit of its own, *rdma-fuse-*_PID_*.scope*. It thus survives a
logout and a restart of autofs. At shutdown it stops after login sessions and
whatever is ordered after *remote-fs.target*, and before the network.

An ordinary user's daemon stays in their session. It survives their logout
unless *KillUserProcesses* is set in *logind.conf*(5).

Upgrading the package leaves running daemons alone. Each mount gets the new
version when it is next mounted.

# AUTOFS

```
data  -fstype=rdma-fuse,nconnect=8  server:/data
```

# SEE ALSO

*rdma-fuse*(8), *mount*(8), *umount*(8), *systemd.mount*(5), *autofs*(5)
