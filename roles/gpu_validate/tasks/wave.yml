---
- name: Start the ranks
  fleetcheck.gpu.gpu_node_step:
    step: start_round
    plan: "{{ gpu_validate_plan.journal }}"
  ignore_errors: true
  ignore_unreachable: true

- name: Wait for the ranks
  fleetcheck.gpu.gpu_node_step:
    step: collect_round
    plan: "{{ gpu_validate_plan.journal }}"
  ignore_errors: true
  ignore_unreachable: true
