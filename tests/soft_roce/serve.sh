# shellcheck shell=dash
# Runs in the shared guest: does the job in each folder named in ./next, then undoes its changes.
queue=$PWD
# shellcheck source=tests/common/prelude.sh
. ./prelude.sh

# Loading these takes doctor seconds here. A job that needs them unsets the variable.
export LD_LIBRARY_PATH=/run/no-libraries
mkdir $LD_LIBRARY_PATH
touch $LD_LIBRARY_PATH/libfabric.so.1 $LD_LIBRARY_PATH/libucp.so.0

# libibverbs would load the provider of every NIC into each process.
mkdir /run/providers
cp /etc/libibverbs.d/rxe.driver /run/providers
mount --bind /run/providers /etc/libibverbs.d

reset() {
	echo always >/sys/kernel/mm/transparent_hugepage/enabled
	echo never >/sys/kernel/mm/transparent_hugepage/shmem_enabled
	echo 0 | tee /sys/kernel/mm/hugepages/*/nr_hugepages >/dev/null
	echo 65530 >/proc/sys/vm/max_map_count
	ip link set lab0 up
	[ ! -e /sys/class/infiniband/second ] || rdma link del second
	[ -e /sys/class/infiniband/rxe0 ] || rdma link add rxe0 type rxe netdev lab0
	chmod 666 /dev/infiniband/*
}

while cd "$queue"; do
	until [ -e next ]; do sleep 0.1; done
	folder=$(cat next)
	rm next
	cd "$folder" || continue
	# shellcheck disable=SC2016 # expanded by the inner shell
	step job timeout 3000 sh -ec '. "$0/prelude.sh"; . ./job.sh' "$queue"
	reset
	# The test may remove the folder before this returns, which would end a shell that used `:`.
	true >job.done
done
