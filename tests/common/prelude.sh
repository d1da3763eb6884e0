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

# watch NAME COMMAND...: starts a step in the background, and waits until it is watching. Its pid is then in $watcher.
watch() {
	local name="$1"
	shift
	"$@" >"$name.out" 2>"/run/$name.err" &
	watcher=$!
	until grep -qs '^watching\|^error' "/run/$name.err"; do sleep 0.1; done
}

# watched NAME: waits for that step to end.
watched() {
	local code=0
	wait "$watcher" || code=$?
	echo $code >"$1.code"
	mv "/run/$1.err" .
}

# gated NAME COMMAND...: starts the program watched, which waits for the file /run/NAME. Its pid is then in $gated.
gated() {
	local name="$1"
	shift
	"$@" "/run/$name" &
	# shellcheck disable=SC2034 # for the caller
	gated=$!
	until [ -e "/run/$name.ready" ]; do sleep 0.1; done
}

chmod 777 .
umask 0
# A copy in memory: any user can run it, and starting it waits for no I/O.
if [ -L /run/mrbench/bin/mrbench ]; then
	cp -L /run/mrbench/bin/mrbench /run/mrbench/copy
	mv /run/mrbench/copy /run/mrbench/bin/mrbench
fi
