---
requires_ansible: ">=2.16.0"
action_groups:
  all:
    - gpu_compute
    - gpu_facts
    - gpu_health
    - gpu_host
    - gpu_host_memory
    - gpu_memtest
    - gpu_mixed
    - gpu_nccl
    - gpu_network
    - gpu_p2p
    - gpu_pcie_validate
    - gpu_replay
    - gpu_stress
    - gpu_uvm_probe
    - gpu_wheelhouse
