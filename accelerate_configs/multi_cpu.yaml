# Two processes on the CPU, joined by gloo.
# Accelerate's MULTI_CPU starts only one process unless MPI does the rest. So this asks for the multi-GPU launcher
# and hides every GPU from it; the scripts then choose the CPU.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
gpu_ids: "-1,-1"
num_processes: 2
num_machines: 1
use_cpu: false
mixed_precision: "no"  # leaves the choice to the script: bf16 where the CPU has it
