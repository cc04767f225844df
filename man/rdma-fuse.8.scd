rdma-fuse(8)

# NAME

rdma-fuse - mount an NFS export over RDMA, from user space

# SYNOPSIS

*rdma-fuse* _SERVER_:/_PATH_ _MOUNTPOINT_ [*-o* _OPTIONS_] [*-f*] [*-s*] [*-v*]++
*rdma-fuse status* _MOUNTPOINT_ [*--json*]++
*rdma-fuse stats* _MOUNTPOINT_ [_INTERVAL_] [*--format*=_FORMAT_]++
*rdma-fuse doctor* _SERVER_:/_PATH_ [*-o* _OPTIONS_]

# DESCRIPTION

*rdma-fuse* is an NFS 4.1 and 4.2 client. A daemon serves each mount through
FUSE, and speaks RPC-over-RDMA on queue pairs of its own. The command goes to
the background, and exits 0 only once the mount is usable. *umount*(8) ends it.

_SERVER_ is a host name, an IPv4 address, or an IPv6 address in brackets. Of
several names joined by commas, the first is used. _PATH_
starts at the server's NFSv4 root, with or without its first slash. Symbolic
links in it are followed, and an absolute one starts at that root too.

To move a line of *fstab*(5) from the kernel's client, change its type. Add
*proto=tcp* if it is meant for TCP and does not say so.

```
server:/data  /data  rdma-fuse  vers=4.2,proto=rdma,hard,nofail  0 0
```

A mount made by root admits every user, each with their own credentials. An
ordinary user can mount on a directory that they may write to, and only they
can use that mount.

Root's mount of a read-only export shows as *ro*, so that *access*(2) is right.
It turns to *rw* when a path first leads into a writable export below it, or
within *acdirmin* (at most 30 s) of the export becoming writable. Finding that
out costs a LINK call for each directory, which the server refuses. The option
*ro* spares them.

*-o* _OPTIONS_
	Options, joined by commas. It may be repeated.

*-f*, *--foreground*
	Stay in the foreground and log to standard error. Otherwise the log goes to
	syslog or the journal, as *rdma-fuse*.

*-s*
	The same as *-o sloppy*.

*-v*, *--verbose*
	Say what was mounted.

*-h*, *--help*, *-V*, *--version*
	Print a summary, or the version.

# COMMANDS

*status* and *stats* ask the daemon and never the mount, so they answer while
the server is down. The daemon serves only root and the user who mounted, in
its own network namespace.

*status*
	Shows the server, the options in force and each connection. With *--json*,
	*state* is *ready*, *recovering* or *unreachable*, and each entry of
	*connections* has *state*, *device*, *numa_node* and *reconnects*, among
	others.

*stats*
	Shows throughput, calls and latency percentiles for each operation, cache
	and prefetch hits, waits for credits and slots, and reconnects. A call
	counts under the main operation of its COMPOUND. A percentile is the end of
	a histogram bucket, at most 25% above the true value. Reads that the
	kernel's page cache answers are not seen.

	The first report covers the life of the mount. With _INTERVAL_, in seconds,
	more follow until the mount ends. _FORMAT_ is one of:

	*text*: for people. Each later report covers its interval.

	*json*: one line a report, with the fields of *status* and the running
	totals *counters* and *calls*. In *calls*, the times *queued*, *round_trip*
	and *total* are nanoseconds, and *latency* holds pairs of a bucket's end in
	microseconds and its count.

	*prometheus*: the text format, as node_exporter's textfile collector reads.

	*mountstats*: the format of _/proc/self/mountstats_. Save it to a file for
	*mountstats --file*. It gives the type as nfs4, and 0 for the counters that
	only the kernel's client has.

*doctor*
	Checks, without mounting: FUSE, the RDMA devices and their ports, the
	memlock limit, the server's name, the route, the MTU, the server's listener,
	the NFS version, the export, a full-size transfer, and the rdma-fuse lines of
	_/etc/fstab_. It stops at the first check that fails and says how to fix it.
	Run it as the user who will mount, with the same options.

# OPTIONS

Names and meanings follow *nfs*(5). Of several options of one kind, the last
wins. A _SIZE_ is in bytes, or ends in K, M or G. Options from
the file *nfsmount.conf*(5) apply too, unless the mount gives its own.

## Protocol and connections

*vers*=_N_, *nfsvers*=_N_, *v4*, *v4.1*, *v4.2*, *v4.0*, *v3*, *v2*
	4.1 or 4.2. The default, 4, is the best that the server has. Older versions
	are refused.

*minorversion*=_N_
	1 or 2.

*proto*=_NETID_, *rdma*, *tcp*, *udp*
	*rdma* or *tcp* for IPv4, and *rdma6* or *tcp6* for IPv6. The default is
	RDMA to any of the server's addresses. The transport never changes by
	itself. UDP is refused.

*port*=_N_
	The server's port. The default, also chosen by 0, is 20049 for RDMA and 2049
	for TCP.

*resvport*, *noresvport*
	Over TCP, call from a port below 1024 if the daemon may (the default).

*nconnect*=_N_
	The most connections in the session, from 1 to 64. The default is 4. It is
	raised to the number of paths. They open as the load needs them, and an idle
	mount holds one; *status* shows the others as *idle*.

*remoteports*=_ADDRESSES_
	Spread the connections over these addresses of the server, once each has
	proved to be the same server. Give up to 64 numeric addresses, singly or as
	ranges, joined by tildes: 192.0.2.1-192.0.2.4~192.0.2.9.

*localports*=_ADDRESSES_
	Spread the connections over these local addresses, and so over their
	devices.

## Outages

*hard*, *soft*, *softerr*
	With *hard*, the default, a call waits for the server for ever. With *soft*
	it fails with EIO after *retrans* retries, and with *softerr* with
	ETIMEDOUT. Either of those can lose written data.

*timeo*=_N_
	Tenths of a second to wait for a reply. The default is 600.

*retrans*=_N_
	Retries before a soft mount fails a call. The default is 2.

*fg*, *bg*
	If the first attempt to mount finds no device, route or server, *bg* exits 0
	and goes on trying in the background. It also waits for a missing mount
	point. With *fg*, the default, the command does the trying.

*retry*=_MINUTES_
	How long to go on trying. The default is 10000 with *bg*. With *fg* it is 2
	in a systemd mount unit, and otherwise 0, a single attempt. A missing or
	forbidden export is never retried.

## Data

*rsize*=_SIZE_, *wsize*=_SIZE_
	The largest READ and WRITE, rounded as in *nfs*(5). The default and the most
	is 1M. The server may allow less.

*buffers*=_SIZE_
	The most memory for file data, from 8M to 64G. The default is 256M. Over
	RDMA it shrinks to fit the memlock limit.

*copy_threads*=_N_
	Threads that copy large reads and writes to and from the kernel, up to 64.
	The default is half the CPUs, up to 4, and none with one or two CPUs.

*async*, *sync*
	With *sync*, each write is on the server's stable storage when it returns.
	By default that holds at *close*(2) and *fsync*(2).

*write*=_WHEN_
	*lazy* and *eager* both write behind. *wait* is the same as *sync*.

## Caches and locks

*ac*, *noac*
	*noac* caches no attributes, and implies *sync*.

*acregmin*=_SECONDS_, *acregmax*=_SECONDS_
	The least and most time to cache a file's attributes: 3 and 60.

*acdirmin*=_SECONDS_, *acdirmax*=_SECONDS_
	The same for a directory: 30 and 60.

*actimeo*=_SECONDS_
	Sets all four.

*cto*, *nocto*
	With *cto*, the default, an open sees all that another client has closed.

*lookupcache*=_MODE_
	Cache the names that exist and those that do not (*all*, the default), only
	the former (*positive* or *pos*), or neither (*none*).

*rdirplus*, *nordirplus*, *rdirplus*=_MODE_
	Fetch attributes with directory listings (the default). _MODE_ is *force*
	for on or *none* for off.

*delegations*, *nodelegations*
	Accept delegations (the default), under which a file is opened and read
	without a call.

*prefetch*, *noprefetch*
	Fetch directories and small files ahead of a program that is working through
	them (the default). Read-ahead within a file is always on.

*local_lock*=_KIND_
	The locks that stay on this machine, unseen by others: *none* (the default),
	*flock*, *posix* or *all*.

## Security

*sec*=_FLAVORS_
	Only *sys* is supported. A list that prefers another flavor is refused.

*xprtsec*=_POLICY_, *cert_serial*=_N_, *privkey_serial*=_N_
	Only *xprtsec=none* is accepted: there is no TLS.

*permissions*=_WHO_, *default_permissions*
	With *kernel*, the kernel checks the mode and the ACL, the server is asked
	before anyone is refused, and it checks each open. That is the default of a
	shared mount, and *default_permissions* is another name for it.

	With *server*, only the server checks. That is the default of an ordinary
	user's mount. On a shared mount it lets users open any FIFO or socket that
	they can reach.

*allow_other*
	Admit every user, as root's mounts always do. An ordinary user needs
	*user_allow_other* in _/etc/fuse.conf_.

*acl*, *noacl*
	Let the kernel's check, *getfacl* and *setfacl* see the server's ACLs (the
	default). With *noacl*, what an ACL grants still counts, but a user whom only
	an ACL keeps out of a directory can use the paths that others have cached in
	it.

*rw*, *ro*, *exec*, *noexec*, *suid*, *nosuid*, *dev*, *nodev*
	As in *mount*(8). *nosuid* and *nodev* are the default of the *rdma-fuse*
	command, of an ordinary user, and with *permissions=server*, which does not
	allow *dev*.

*atime*, *noatime*
	Shown in the mount table. The server keeps access times either way.

*symfollow*, *nosymfollow*
	With *nosymfollow*, symbolic links can be read but are not followed. Only
	root can set it.

*context*=_LABEL_, *fscontext*=_LABEL_, *defcontext*=_LABEL_, *rootcontext*=_LABEL_
	SELinux labels, as in *mount*(8). On root's mounts *rootcontext* labels a
	directory that nobody sees; use *context*.

## Others

*remount*
	Change *ro*, *suid*, *dev*, *exec*, *symfollow* or *atime* on a mount. A
	change to how it talks to the server, caches or checks permissions is refused.

*sloppy*
	Pass over unknown options, with a warning. Refused options stay refused.

*loglevel*=_LEVEL_, *debug*
	*error*, *warning*, *info* (the default) or *debug*, which traces each call
	with its latency. Above *debug*, each kind of message is limited to 20 in 30
	seconds.

## Accepted without effect

*defaults*, *auto*, *noauto*, *\_netdev*, *nofail*, *user*, *nouser*, *user*=_NAME_, *users*, *nousers*, *owner*, *noowner*, *group*, *nogroup*, *comment*=_TEXT_, *helper*=_NAME_, *uhelper*=_NAME_
	These, and all that start with x- or X-, are for *mount*(8) and systemd.

*relatime*, *norelatime*, *strictatime*, *nostrictatime*, *diratime*, *nodiratime*, *lazytime*, *nolazytime*, *iversion*, *noiversion*, *mand*, *nomand*, *dirsync*, *silent*, *loud*
	They change nothing on NFS.

*addr*=_ADDRESS_, *clientaddr*=_ADDRESS_, *namlen*=_N_, *seclabel*, *user_id*=_N_, *group_id*=_N_, *max_read*=_N_
	The mount table reports these, so its options can be pasted.

*mountport*=_N_, *mountproto*=_NETID_, *mounthost*=_NAME_, *mountaddr*=_ADDRESS_, *mountvers*=_N_, *lock*, *nolock*, *posix*, *noposix*, *bsize*=_N_
	They are for NFS 2 and 3. Locks go to the server even with *nolock*.

*intr*, *nointr*
	A fatal signal always ends a wait.

*softreval*, *nosoftreval*, *fatal_neterrors*=_MODE_
	Only *hard* and *soft* decide what an outage does.

*sharecache*, *nosharecache*, *fsc*, *nofsc*, *fsc*=_TAG_, *alignwrite*, *noalignwrite*
	Each mount has its own cache, in memory.

*max_connect*=_N_, *trunkdiscovery*, *notrunkdiscovery*, *migration*, *nomigration*
	Only *remoteports* adds addresses.

# SIGNALS

SIGTERM or SIGINT makes the daemon write out what is pending and unmount. A
second one stops it waiting for the server. SIGHUP is ignored.

Root's daemon is exempt from the OOM killer. If a daemon is killed all the same,
nothing that was closed or synced is lost, and mounting again, as with *mount -a*,
replaces the dead mount.

# EXIT STATUS

*0*
	Success.

*1*
	Wrong usage, a bad or refused option, or no permission.

*2*
	A system error.

*32*
	The mount, a check of *doctor* or the daemon failed.

# SEE ALSO

*mount.rdma-fuse*(8), *nfs*(5), *nfsmount.conf*(5), *fstab*(5), *mountstats*(8),
*fusermount3*(1), and _share/doc/rdma-fuse/docs/troubleshooting.md_, which explains each message.
