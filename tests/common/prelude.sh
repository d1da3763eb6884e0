# shellcheck shell=dash
# Comes before each script that a test runs in a guest.

# step NAME COMMAND...: keeps the command's exit code and output, for Scratch::step.
step() {
	local name="$1" code=0
	shift
	"$@" >"$name.out" 2>"$name.err" || code=$?
	echo $code >"$name.code"
}

# nobody COMMAND...: runs it without privileges.
nobody() { setpriv --reuid 1000 --regid 1000 --clear-groups "$@"; }

# fork_safe COMMAND...: runs it with fork protection really on, in any rdma-core. Needs Scratch::build_interposer.
fork_safe() { env LD_PRELOAD="$PWD/interpose.so" OLD_KERNEL=1 RDMAV_FORK_SAFE=1 "$@"; }

chmod 777 .
umask 0
# A copy in memory: any user can run it, and starting it waits for no I/O.
if [ -L /run/mrbench/bin/mrbench ]; then
	cp -L /run/mrbench/bin/mrbench /run/mrbench/copy
	mv /run/mrbench/copy /run/mrbench/bin/mrbench
fi
