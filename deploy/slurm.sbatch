#!/bin/bash
# Runs an spmd program as one rank per Slurm task:
#
#   sbatch -n 12 slurm.sbatch ./solver --steps 100
#
# Give the size as -n, or as --nodes with --ntasks-per-node. Options to sbatch override the lines
# below. Every node must see the program at the same path.
#SBATCH --job-name=spmd
#SBATCH --time=00:10:00
set -euo pipefail
: "${1:?usage: sbatch slurm.sbatch PROGRAM [ARGS...]}"

# A secret for this job alone. srun hands it to the ranks in their environment.
SPMD_SECRET=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export SPMD_SECRET
unset SPMD_SECRET_FILE

# --export=ALL, or the ranks get no secret under `sbatch --export=NONE`. --kill-on-bad-exit, or a rank
# that dies before it has joined leaves the others waiting for it.
exec srun --export=ALL --kill-on-bad-exit "$@"
