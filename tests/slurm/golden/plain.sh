#!/bin/bash
# acai run k3f9abcdef, snapshot 0123456789ab
#SBATCH --job-name=digits
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --no-requeue
#SBATCH --chdir=/home/ada/.acai/runs/k3f9abcdef
#SBATCH --output=/home/ada/.acai/runs/k3f9abcdef/job.log
#SBATCH --open-mode=append

# The agent unpacks the snapshot, runs the rest of this script in that copy,
# and records how it ends.
[[ $1 == --unpacked ]] || exec /opt/acai/bin/python -EP -m acai_hpc.agent /home/ada/.acai/runs/k3f9abcdef "$0"
shift

export ACAI_PARAM_lr=0.01

exec /bin/sh "$ACAI_LENT/enter.sh" 'python train.py --lr 0.01'
