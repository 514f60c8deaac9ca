#!/bin/bash
# sbatch accelerate_configs/slurm.sbatch train_asr.py --config quartznet15x5 --train_data ... --output_dir ...
# A requeued job runs the same command, and so resumes.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --requeue
set -euo pipefail

MAIN=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export MAIN
# Single quotes: each node must expand its own SLURM_NODEID.
srun --kill-on-bad-exit bash -c 'exec accelerate launch --config_file accelerate_configs/multi_node.yaml \
    --num_machines "$SLURM_NNODES" --num_processes "$((SLURM_NNODES * SLURM_GPUS_ON_NODE))" \
    --machine_rank "$SLURM_NODEID" --main_process_ip "$MAIN" "$@"' launch "$@"
