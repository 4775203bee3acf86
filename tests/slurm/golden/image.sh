#!/bin/bash
# acai run k3f9abcdef, snapshot 0123456789ab
#SBATCH --job-name=digits
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --gres=gpu:a100:2
#SBATCH --mem=16G
#SBATCH --time=02:00:00
#SBATCH --qos=low
#SBATCH --requeue
#SBATCH --account=vision
#SBATCH --exclusive
#SBATCH --chdir=/home/ada/.acai/runs/k3f9abcdef
#SBATCH --output=/home/ada/.acai/runs/k3f9abcdef/job.log
#SBATCH --open-mode=append

# The agent unpacks the snapshot, runs the rest of this script in that copy,
# and records how it ends.
[[ $1 == --unpacked ]] || exec /opt/acai/bin/python -EP -m acai_hpc.agent /home/ada/.acai/runs/k3f9abcdef "$0"
shift

eval 'module load cuda' || exit

export APPTAINERENV_OMP_NUM_THREADS=4
export ACAI_PARAM_lr=0.01

export ACAI_PASS=MY_TOKEN
exec /bin/bash "$ACAI_LENT/apptainer.sh" \
  apptainer exec --cleanenv --no-eval --pwd "$PWD" --nv \
  --mount 'type=bind,"src=/data/a,b","dst=/data/a,b",ro' \
  --mount type=bind,src=/scratch,dst=/scratch \
  /home/ada/.acai/content/abc.sif \
  /bin/sh /.acai/enter.sh 'python train.py --lr 0.01'
