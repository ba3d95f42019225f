#!/usr/bin/env bash
# Trains under Slurm until the run is finished, over as many allocations as that takes:
#   sbatch configs/slurm.sh run.yaml [KEY=VALUE ...]
# End it with scancel. Never pass --fresh, since every requeue would obey it again.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
# Five minutes before the limit, the ranks are told to save and exit with status 75.
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

trainer=${TRAINER:-bazel-bin/trainer/trainer}
most_failures=3
failures=slurm-$SLURM_JOB_ID.failures

# --wait kills a frozen rank two minutes after the others have gone. Unlike --kill-on-bad-exit, it keeps
# status 75.
srun --wait=120 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "$trainer" train "$@"
status=$?

if ((status == 75)); then
  rm -f "$failures"
  scontrol requeue "$SLURM_JOB_ID"
elif ((status == 1 || status > 128)); then
  # A failure or a death may not happen again. A bad config or a diverged run would.
  date >>"$failures"
  if (($(wc -l <"$failures") <= most_failures)); then
    scontrol requeue "$SLURM_JOB_ID"
  fi
fi
exit "$status"
