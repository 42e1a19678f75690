#!/bin/bash
# Usage (as root): with-slurm.sh COMMAND [ARG...]
# Runs COMMAND against a throwaway Slurm cluster. Everything lives in private network (loopback
# only), PID and mount namespaces: no port clashes, and no daemon outlives COMMAND.
# Needs: slurm-wlm munge iproute2 (and libpmix-dev for --mpi=pmix).
# Knobs: NODES (2), GPUS per node (4), NODE_SPEC (default: real hardware),
#        EXTRA_CONF (lines appended to slurm.conf),
#        GRES_CONF (file contents), KEEP=1 (keep the directory), START_TIMEOUT (60 s),
#        CGROUP_CONF (file contents; turns on cgroups: use only inside numa-vm.sh),
#        NETWORK=1 (each node has a host name and a network namespace of its own, and reaches the
#        others over a bridge; shape-link.sh then limits a node's link).
set -euo pipefail
if [ -z "${WITH_SLURM_INNER:-}" ]; then
    dir=$(mktemp -d "${TMPDIR:-/tmp}/slurm.XXXXXX")
    chmod 755 "$dir"    # munged wants a world-searchable socket directory
    trap '[ -n "${KEEP:-}" ] || rm -rf "$dir"' EXIT
    WITH_SLURM_INNER=$dir unshare --net --pid --fork --kill-child --mount-proc \
        bash "$0" "$@"
    exit
fi
dir=$WITH_SLURM_INNER
unset WITH_SLURM_INNER
nodes=${NODES:-2} gpus=${GPUS:-4} proctrack=linuxproc tasks=task/affinity
[ -z "${CGROUP_CONF:-}" ] || proctrack=cgroup tasks=task/cgroup,task/affinity
ip link set lo up
# With 127.0.0.1 as the only address, Slurm's getaddrinfo() calls fail.
ip addr add 127.0.0.2/8 dev lo
controller=127.0.0.1 interface=lo addresses="NodeHostname=localhost NodeAddr=127.0.0.1"
if [ -n "${NETWORK:-}" ]; then
    controller=198.18.0.254 interface=eth0 addresses=
    mkdir -p /run/netns
    mount -t tmpfs netns /run/netns
    ip link add eth0 up type bridge
    ip addr add "$controller/24" dev eth0
    printf '127.0.0.1 localhost\n%s %s\n' "$controller" "$HOSTNAME" >"$dir/hosts"
    for ((i = 1; i <= nodes; i++)); do
        ip netns add "n$i"
        ip link add "n$i" up master eth0 type veth peer name eth0 netns "n$i"
        printf '%s\n' "addr add 198.18.0.$i/24 dev eth0" "link set "{lo,eth0}" up" |
            ip -n "n$i" -batch -
        echo "198.18.0.$i n$i" >>"$dir/hosts"
    done
    mount --bind "$dir/hosts" /etc/hosts
fi
mkdir -p "$dir"/{state,dev}
for ((i = 0; i < gpus; i++)); do ln -s /dev/null "$dir/dev/gpu$i"; done
(umask 077; head -c 128 /dev/urandom >"$dir/munge.key")
spec=${NODE_SPEC:-$(slurmd -C | sed -n '1s/^NodeName=[^ ]* //p')}

export SLURM_CONF=$dir/slurm.conf SLURM_TEST_DIR=$dir
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost($controller)
SlurmUser=root
AuthInfo=socket=$dir/munge.sock
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool.%n
TmpFS=$dir/tmp.%n
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.%n.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/slurmd.%n.log
MailProg=/bin/true
ProctrackType=proctrack/$proctrack
TaskPlugin=$tasks
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
JobCompType=jobcomp/filetxt
JobCompLoc=$dir/jobcomp.txt
KillWait=2
GresTypes=gpu
NodeName=n[1-$nodes] $addresses Port=[17001-$((17000 + nodes))] $spec Gres=gpu:$gpus
PartitionName=debug Nodes=ALL Default=YES State=UP
${EXTRA_CONF:-}
CONF
echo "${GRES_CONF:-Name=gpu File=$dir/dev/gpu[0-$((gpus - 1))]}" >"$dir/gres.conf"
# On a cgroup-v2-only system slurmd wants D-Bus even with no cgroup plugin in use; naming v1 avoids that.
echo "${CGROUP_CONF:-CgroupPlugin=cgroup/v1}" >"$dir/cgroup.conf"
# Open MPI's default transports crash across emulated nodes, and it skips lo unless told.
export OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=$interface OMPI_MCA_oob_tcp_if_include=$interface
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

fail() { echo "cluster did not start" >&2; tail -n 12 "$dir"/slurm*.log >&2; exit 125; }
trap fail ERR
munged --socket="$dir/munge.sock" --key-file="$dir/munge.key" \
    --pid-file="$dir/munged.pid" --log-file="$dir/munged.log" --seed-file="$dir/munged.seed"
slurmctld -c
for ((i = 1; i <= nodes; i++)); do
    mkdir "$dir"/{spool,tmp}.n$i
    if [ -n "${NETWORK:-}" ]; then
        nsenter --net="/run/netns/n$i" unshare --uts sh -c "hostname n$i && slurmd -N n$i"
    else
        slurmd -N "n$i"
    fi
done

deadline=$((SECONDS + ${START_TIMEOUT:-60}))
until [ "$(sinfo -h -N -o %t 2>/dev/null | grep -cx idle || true)" = "$nodes" ]; do
    ((SECONDS <= deadline)) || fail
    sleep 0.1
done
trap - ERR
"$@"
exit    # not exec: this shell stays PID 1 and reaps orphans
