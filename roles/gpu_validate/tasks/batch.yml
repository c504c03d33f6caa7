---
# A node whose job fails must stay in the play, to get its verdict.
- name: Start the round  # noqa: ignore-errors
  fleetcheck.gpu.gpu_node_step:
    step: start_round
    validation: "{{ gpu_validate_plan.validation }}"
  ignore_errors: true
  ignore_unreachable: true

- name: Wait for the round  # noqa: ignore-errors
  fleetcheck.gpu.gpu_node_step:
    step: collect_round
    validation: "{{ gpu_validate_plan.validation }}"
  ignore_errors: true
  ignore_unreachable: true
