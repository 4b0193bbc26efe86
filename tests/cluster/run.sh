#!/usr/bin/env bash
# Runs the demo on a real one-node SLURM. Needs Debian, root, and fedgc's test environment active.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)

if [ "${1:-}" != --inside ]; then
  if ! command -v slurmctld slurmd sbatch munged ip | wc -l | grep -qx 5; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
      slurmctld slurmd slurm-client munge iproute2 >/dev/null
  fi
  state=$(mktemp -d)
  trap 'rm -rf "$state"' EXIT
  # Kept out of the environment: with no controller up, the plugin slows every snakemake call.
  python -m pip install --quiet --no-deps --target "$state/plugins" \
    --constraint "$root/workflow/envs/pins.txt" \
    snakemake-executor-plugin-slurm snakemake-executor-plugin-slurm-jobstep
  # The namespaces leave the daemons only a loopback device, and end them all with the test.
  unshare --net --pid --fork --mount-proc --kill-child bash "$0" --inside "$state" "$@"
  exit
fi

state=$2
shift 2
ip link set lo up
# With 127.0.0.1 alone, the resolver takes IPv4 to be absent.
ip address add 127.0.0.2/8 dev lo

chmod 755 "$state"
mkdir "$state"/{bin,controller,node}
head -c 128 /dev/urandom >"$state/munge.key"
chmod 400 "$state/munge.key"
munged --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
  --pid-file="$state/munge.pid" --log-file="$state/munge.log" --seed-file="$state/munge.seed"

export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=fedgc
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$state/munge.socket
SlurmUser=root
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/node.pid
SlurmctldLogFile=$state/controller.log
SlurmdLogFile=$state/node.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
JobAcctGatherType=jobacct_gather/none
AccountingStorageType=accounting_storage/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MinJobAge=3600
# More CPUs than there are, since the plugin takes ten seconds to notice each wave of jobs.
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000
PartitionName=main Nodes=localhost Default=YES
PartitionName=chosen Nodes=localhost
CONF

# The job step plugin removes SLURM_CONF, and srun would then look for a controller in DNS.
printf '#!/bin/sh\nSLURM_CONF=%q exec %q "$@"\n' "$SLURM_CONF" "$(command -v srun)" >"$state/bin/srun"
chmod +x "$state/bin/srun"
export PATH=$state/bin:$PATH

slurmctld
slurmd -N localhost
trap 'scontrol shutdown' EXIT
for _ in $(seq 60); do
  sinfo --noheader --format=%T | grep -qx idle && break
  sleep 0.5
done
sinfo --noheader --format=%T | grep -qx idle || { tail "$state"/*.log; exit 1; }

cd "$root"
SLURM_PLUGINS=$state/plugins python -m pytest -n 2 tests/cluster/on_slurm.py "$@"
