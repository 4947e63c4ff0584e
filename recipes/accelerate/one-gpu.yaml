compute_environment: LOCAL_MACHINE
mixed_precision: bf16
distributed_type: "NO"
num_machines: 1
num_processes: 1
use_cpu: false
