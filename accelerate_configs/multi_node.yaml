# Two machines of eight GPUs, which share the data and --output_dir. On each, add
#   --machine_rank N --main_process_ip ADDRESS_OF_RANK_0
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
gpu_ids: all
num_machines: 2
num_processes: 16  # over all machines
machine_rank: 0
main_process_port: 29500
rdzv_backend: static
same_network: true
use_cpu: false
mixed_precision: "no"  # leaves the choice to the script: bf16 where the GPUs have it, else fp16
dynamo_config:
  dynamo_backend: INDUCTOR  # to start at once, with slower steps, give the script --torch_compile false
