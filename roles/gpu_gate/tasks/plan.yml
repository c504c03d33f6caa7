---
- name: Check the gate's settings
  fleetcheck.gpu.gpu_gate_step:
    step: plan
  register: gpu_gate_plan
  any_errors_fatal: true
