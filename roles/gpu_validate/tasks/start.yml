---
# Errors are ignored so that every host stays in the play. A failed or unreachable task shows in the host's verdict.
- name: Start the probes
  fleetcheck.gpu.gpu_node_step:
    step: start
    validation: "{{ gpu_validate_plan.validation | default('') }}"
  register: gpu_validate_job
  ignore_errors: true
  ignore_unreachable: true
