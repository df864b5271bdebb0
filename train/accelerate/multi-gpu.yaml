# One whole model on each GPU. Never run on GPUs.
#   accelerate launch --config_file train/accelerate/multi-gpu.yaml -m robust_rag.train rl --out DIR
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 4
