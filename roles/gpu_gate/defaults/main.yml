---
gpu_gate_scheduler: none
gpu_gate_require_probes: [pcie, memtest]
gpu_gate_admit_warn: true
gpu_gate_host: localhost
gpu_gate_node_name: ""
gpu_gate_environment: {}
gpu_gate_timeout: 120s
gpu_gate_scontrol: scontrol
gpu_gate_new_node_reason: ""
gpu_gate_kubectl: kubectl
gpu_gate_taint: fleetcheck.gpu/held
gpu_gate_max_held: ""
gpu_gate_release: true
gpu_gate_review: []
gpu_gate_reviewed: false
gpu_gate_reserve_for: ""
