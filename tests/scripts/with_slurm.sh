#!/usr/bin/env bash
# Runs a command with a one-node Slurm cluster in private network and PID namespaces. The cluster stops when the command exits.
set -euo pipefail

if [ $$ != 1 ]; then
  PATH=$PATH:/usr/sbin
  for program in unshare ip munged mungekey slurmctld slurmd sbatch; do
    command -v $program >/dev/null || { echo "$program is not installed; run apt-get install slurmctld slurmd slurm-client munge iproute2" >&2; exit 2; }
  done
  [ "$(id -u)" = 0 ] || { echo "Slurm's daemons require root; use sudo" >&2; exit 2; }
  cluster_directory=$(mktemp -d)
  trap 'rm -rf "$cluster_directory"' EXIT
  CLUSTER_DIRECTORY=$cluster_directory unshare --net --uts --pid --fork --kill-child --mount-proc "$0" "$@"
  exit
fi

hostname localhost
ip link set lo up
# Slurm resolves host names only if a non-loopback interface has an address. Both veth ends stay in this namespace.
ip link add veth0 type veth peer name veth1
ip address add 192.0.2.1/24 dev veth0
ip link set veth0 up

mungekey --create --keyfile "$CLUSTER_DIRECTORY/key"
munged --force --key-file "$CLUSTER_DIRECTORY/key" --socket "$CLUSTER_DIRECTORY/munge" --pid-file "$CLUSTER_DIRECTORY/munge.pid" \
  --log-file "$CLUSTER_DIRECTORY/munge.log" --seed-file "$CLUSTER_DIRECTORY/seed"

export SLURM_CONF=$CLUSTER_DIRECTORY/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket=$CLUSTER_DIRECTORY/munge,cred_expire=5
StateSaveLocation=$CLUSTER_DIRECTORY/state
SlurmdSpoolDir=$CLUSTER_DIRECTORY/spool
SlurmctldPidFile=$CLUSTER_DIRECTORY/slurmctld.pid
SlurmdPidFile=$CLUSTER_DIRECTORY/slurmd.pid
SlurmctldLogFile=$CLUSTER_DIRECTORY/slurmctld.log
SlurmdLogFile=$CLUSTER_DIRECTORY/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=32000
PartitionName=main Nodes=localhost Default=YES State=UP
CONF
mkdir "$CLUSTER_DIRECTORY/state" "$CLUSTER_DIRECTORY/spool"
slurmctld
slurmd

for _ in $(seq 60); do
  if [ "$(sinfo --noheader --format=%T 2>/dev/null)" = idle ]; then
    "$@"
    exit
  fi
  sleep 0.5
done
tail "$CLUSTER_DIRECTORY"/*.log >&2
exit 1
