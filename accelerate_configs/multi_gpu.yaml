# Several GPUs of one machine. Give --num_processes for another number of them.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
gpu_ids: all
num_processes: 8
num_machines: 1
use_cpu: false
mixed_precision: "no"  # leaves the choice to the script: bf16 where the GPUs have it, else fp16
dynamo_config:
  dynamo_backend: INDUCTOR  # to start at once, with slower steps, give the script --torch_compile false
