#!/usr/bin/env bash
# usage: two-namespaces.sh COMMAND [ARG...]
#
# Runs COMMAND in each of two new network namespaces that only a veth pair joins, and fails if either
# one does. COMMAND sees NODE_RANK, 0 or 1, and has the address 192.0.2.1 or 192.0.2.2.
# Needs iproute2, and root or user namespaces. The host's own network is not touched.
set -euo pipefail

if [[ ${1:-} != --inside ]]; then
  as_root=()
  ((EUID == 0)) || as_root=(--map-root-user)
  exec unshare "${as_root[@]}" --net --mount "$0" --inside "$@"
fi
shift

# The namespaces' names live here, and go with this mount namespace.
mount -t tmpfs names /run
ip netns add node0
ip netns add node1
ip link add eth0 netns node0 type veth peer name eth0 netns node1
for rank in 0 1; do
  ip -netns "node$rank" -batch - <<IP
link set lo up
address add 192.0.2.$((rank + 1))/24 dev eth0
link set eth0 up
IP
done
# The kernel reports a link as up only some time later.
for rank in 0 1; do
  until [[ $(ip -netns "node$rank" link show eth0) == *'state UP'* ]]; do sleep 0.1; done
done

status=0
NODE_RANK=1 ip netns exec node1 "$@" 2>&1 | sed 's/^/[node1] /' &
NODE_RANK=0 ip netns exec node0 "$@" || status=$?
wait $! || status=$?
exit "$status"
