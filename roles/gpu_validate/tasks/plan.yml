---
- name: Check the settings
  fleetcheck.gpu.gpu_plan:
  register: gpu_validate_plan
  any_errors_fatal: true
