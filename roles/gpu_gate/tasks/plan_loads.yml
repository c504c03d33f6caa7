---
- name: Check the gate's settings
  fleetcheck.gpu.gpu_controller_step:
    step: gate_plan_loads
  register: gpu_gate_plan
  any_errors_fatal: true
