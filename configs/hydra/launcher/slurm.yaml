# Submits a job array. Each task (shard) executes a subset of the runs in one process.
_target_: hydra_plugins.frame_ecology_fused.fused.FusedLauncher
_convert_: all
shards: 2
detach: false # if true, return after submitting
partition: null
timeout_min: 240
cpus_per_task: 4
gpus_per_node: 0
mem_gb: 8
max_num_timeout: 20 # the maximum number of requeues after a timeout
sbatch: {} # other sbatch options, as in +hydra.launcher.sbatch.account=lab
