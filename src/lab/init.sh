#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: mounts the host, makes a Soft-RoCE device, runs the job, and stops.
# It reports through files in /control, which is a folder on the host.

/bin/busybox --install -s /bin
export PATH=/bin

must() {
	"$@" && return
	echo "set-up step failed: $*"
	reboot -f
}

# mount_9p TAG FOLDER OPTIONS
mount_9p() {
	must mkdir -p "$2"
	must mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"
}

mkdir -p /proc /sys /dev
must mount -t proc proc /proc
must mount -t sysfs sysfs /sys
must mount -t devtmpfs devtmpfs /dev
exec </dev/console >/dev/console 2>&1
for module in /modules/*.ko; do
	[ -e "$module" ] || continue
	name=$(basename "${module#*-}" .ko | sed 's/[-_]/[-_]/g')
	# Unlike modprobe, insmod does not look for the module's parameters on the kernel's command line.
	# shellcheck disable=SC2046 # a word for each
	must insmod "$module" $(tr ' ' '\n' </proc/cmdline | sed -n "s/^$name\\.//p")
done

mount_9p control /control cache=none
mount_9p host /host ro,cache=loose
for folder in proc sys dev; do
	must mount -o bind "/$folder" "/host/$folder"
done
mkdir -p /dev/shm /dev/pts
must mount -t tmpfs tmpfs /host/run
must mount -t tmpfs tmpfs /host/dev/shm
mount -t devpts devpts /host/dev/pts
mount -t cgroup2 cgroup2 /host/sys/fs/cgroup
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr

# Mounts the writable folders, and sets these.
rdma='' mrbench='' appended='' counted='' calls='' disk='' mkfs='' memory=''
# shellcheck source=/dev/null
. /settings.sh

for word in $appended; do
	if dmesg | grep 'Unknown kernel command line' | tr ' "' '\n' | grep -qxF -- "$word"; then
		echo "warning: this kernel does not know the parameter $word" >>/control/stderr
	fi
done

mkdir -p /host/run/mrbench/bin
ln -s "$mrbench" /host/run/mrbench/bin/mrbench
cp /job.sh /host/run/mrbench/job.sh
: >/host/run/mrbench/runs
chmod 666 /host/run/mrbench/runs

if [ -n "$disk" ]; then
	must truncate -s "$disk" /host/run/mrbench/disk
	must chroot /host "$mkfs" -q /run/mrbench/disk
	must mkdir /host/run/disk
	must mount -t ext4 -o loop /host/run/mrbench/disk /host/run/disk
	chmod 1777 /host/run/disk
fi

hostname mrbench-lab
must ip link set lo up
must ip link add lab0 type dummy
# A jumbo MTU lets Soft-RoCE offer every path MTU.
must ip link set lab0 mtu 9000 up
must ip address add 127.1.0.1/32 dev lab0
must chroot /host "$rdma" link add rxe0 type rxe netdev lab0
# rdma_cm takes any address in 127/8 for loopback. This one is reserved for examples, and comes later to keep GID index 1.
must ip address add 192.0.2.1/32 dev lab0
chmod 666 /dev/infiniband/*
if [ -n "$calls" ]; then
	# The plugin reads the one and writes the other.
	must cp /proc/kallsyms /control/symbols
	must touch /control/calls "/host$calls"
	must mount -o bind /control/calls "/host$calls"
fi
if [ -n "$counted" ]; then
	# Per-CPU page lists of about 30 MiB. They hold all that deregistering 1 GiB frees, once mrbench has made room in them.
	echo $((memory / 31457280)) >/proc/sys/vm/percpu_pagelist_high_fraction
	# Soft-RoCE numbers regions in a tree that grows a level at the 64th. Get past that step.
	chroot /host "$mrbench" sweep -q -d rxe0 --modes plain -s 1 -n 64 -o /run/mrbench/warm-up >/dev/null
	# Lets the work left over from booting finish. A counted guest sleeps at next to no cost.
	sleep 5
fi

# Pipes, so that a job that reopens /dev/stdout does not truncate what it has printed.
mkfifo -m 666 /stdout /stderr
cat /stdout >>/control/stdout &
copy_out=$!
cat /stderr >>/control/stderr &
copy_err=$!

# A line on the console is the host's request to stop.
(read -r _ && kill -TERM "-$(cat /pid)") </dev/console &

: >/control/started
setsid sh -c 'echo $$ >/pid; exec chroot /host /bin/sh /run/mrbench/job.sh' </dev/null >/stdout 2>/stderr
code=$?

# Whatever the job left behind would hold the pipes open.
for process in /proc/[0-9]*; do
	# shellcheck disable=SC3013 # busybox has -ef
	[ ! "$process/root" -ef /host ] || kill -KILL "${process#/proc/}"
done
wait "$copy_out" "$copy_err"
cp /host/run/mrbench/runs /control/runs
sync
echo "$code" >/control/exit
reboot -f
