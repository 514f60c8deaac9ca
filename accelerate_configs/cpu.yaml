# One process on the CPU, with all of its cores.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_processes: 1
use_cpu: true
mixed_precision: "no"  # leaves the choice to the script: bf16 where the CPU has it
