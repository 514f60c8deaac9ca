# One GPU. Choose it with --gpu_ids.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_processes: 1
use_cpu: false
mixed_precision: "no"  # leaves the choice to the script: bf16 where the GPU has it, else fp16
dynamo_config:
  dynamo_backend: INDUCTOR  # to start at once, with slower steps, give the script --torch_compile false
