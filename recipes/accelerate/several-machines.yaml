# Start this on every machine, with its own --machine_rank and the first one's --main_process_ip.
compute_environment: LOCAL_MACHINE
mixed_precision: bf16
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 16  # one for each GPU of all the machines
main_process_port: 29500
rdzv_backend: static
same_network: true
use_cpu: false
