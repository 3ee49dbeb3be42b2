#!/bin/bash
# Runs an spmd program as one rank per Slurm task:
#
#   sbatch -n 12 slurm.sbatch ./solver --steps 100
#
# Give the size as -n, or as --nodes with --ntasks-per-node. Options to sbatch override the lines
# below. Every node must see the program at the same path, and the same ~/.config/spmd/secret,
# which spmd makes at first use.
#SBATCH --job-name=spmd
#SBATCH --time=00:10:00
set -euo pipefail
: "${1:?usage: sbatch slurm.sbatch PROGRAM [ARGS...]}"

# In Slurm 22.05 and 23.02, srun does not take over the -c that sbatch was given.
cores=()
[[ -z ${SLURM_CPUS_PER_TASK-} ]] || cores=(--cpus-per-task="$SLURM_CPUS_PER_TASK")

# --export=ALL, or the ranks get no PATH or HOME under `sbatch --export=NONE`. --kill-on-bad-exit, or
# a rank that dies before it has joined leaves the others waiting for it.
exec srun --export=ALL --kill-on-bad-exit ${cores[@]+"${cores[@]}"} "$@"
