---
# No host may drop out here: each is owed a verdict, and its trouble becomes part of that.
- name: Start the probes
  fleetcheck.gpu.gpu_node_step:
    step: start
    validation: "{{ gpu_validate_plan.validation | default('') }}"
  register: gpu_validate_job
  ignore_errors: true
  ignore_unreachable: true

- name: Wait for the probes
  fleetcheck.gpu.gpu_node_step:
    step: collect
    validation: "{{ gpu_validate_plan.validation | default('') }}"
    job: "{{ gpu_validate_job | default({}) }}"
  register: gpu_validate_outcome
  ignore_errors: true
  ignore_unreachable: true
