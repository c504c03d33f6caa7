---
- name: Wait for the probes
  fleetcheck.gpu.gpu_node_step:
    step: collect
    validation: "{{ gpu_validate_plan.validation | default('') }}"
    job: "{{ gpu_validate_job | default({}) }}"
  register: gpu_validate_outcome
  ignore_errors: true
  ignore_unreachable: true
