#!/usr/bin/env bash
# Each run over two nodes of four GPUs:  sbatch examples/nodes.slurm STUDY OUT
#SBATCH --job-name=distgen
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

leader=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
exec srun --cpus-per-task "$SLURM_CPUS_PER_TASK" torchrun --nnodes "$SLURM_NNODES" --nproc-per-node 4 \
    --rdzv-backend c10d --rdzv-endpoint "$leader:29500" --rdzv-id "$SLURM_JOB_ID" \
    -m eval_harness run "$1" --out "$2"
