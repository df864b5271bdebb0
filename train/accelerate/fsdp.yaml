# The weights that train, their gradients and Adam's moments are sharded by decoder layer. Each GPU
# also holds one whole copy to sample from. Never run on GPUs.
# The trainer shards the model itself, so other keys under fsdp_config have no effect.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
fsdp_config:
  fsdp_version: 2
num_machines: 1
num_processes: 8
