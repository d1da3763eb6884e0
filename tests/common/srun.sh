#!/bin/bash
# Stands in for `srun -w LIST COMMAND...`: Open MPI starts a rank for each host, which gets that name in a namespace of its own.
# LIST has one pair of brackets at most. Like srun, it exits with the highest code of any rank.
set -eu
list=$2
shift 2
hosts=$list
if [[ $list == *'['* ]]; then
    hosts=
    for range in $(tr , ' ' <<<"${list//*[[]/}" | tr -d ']'); do
        hosts+=$(seq -f " ${list%%[[]*}%g" "${range%-*}" "${range#*-}")
    done
fi
codes=$(mktemp)
trap 'rm "$codes"' EXIT
private=(unshare --uts)
[[ $EUID == 0 ]] || private+=(--map-root-user)
# shellcheck disable=SC2016 # The ranks expand these.
rank='hostname "$(echo $HOSTS | cut -d " " -f $((OMPI_COMM_WORLD_RANK + 1)))" && "$@"; echo $? >>"$CODES"'
HOSTS=$hosts CODES=$codes mpirun --allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo \
    -n "$(wc -w <<<"$hosts")" "${private[@]}" sh -c "$rank" sh "$@"
exit "$(sort -n "$codes" | tail -1)"
