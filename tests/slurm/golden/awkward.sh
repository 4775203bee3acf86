#!/bin/bash
# acai run k3f9abcdef, snapshot 0123456789ab
#SBATCH --job-name="it\'s \#1 %j \"中文\""
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --no-requeue
# --chdir has a line break, so it is given on sbatch's command line.
# --output has a line break, so it is given on sbatch's command line.
#SBATCH --open-mode=append

# The agent unpacks the snapshot, runs the rest of this script in that copy,
# and records how it ends.
[[ $1 == --unpacked ]] || exec /opt/acai/bin/python -EP -m acai_hpc.agent '/home/a b
c/runs/k3f9abcdef' "$0"
shift

export ACAI_PARAM_lr='a b '"'"'c'"'"' "d" %j $(touch pwned) `touch pwned` ; # \ *
中文'

exec /bin/sh "$ACAI_LENT/enter.sh" 'python train.py --lr "${ACAI_PARAM_lr}"'
