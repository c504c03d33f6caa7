---
# Run this before a validation. It checks the gate's settings, and keeps jobs off the nodes until the gate has run.
- name: Check the gate's settings
  fleetcheck.gpu.gpu_controller_step:
    step: gate_plan_loads
  register: gpu_gate_plan
  any_errors_fatal: true

- name: Sort the hosts by scheduler  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: gate_sort
  register: gpu_gate_decisions
  run_once: true

- name: Reserve
  ansible.builtin.import_tasks: turns.yml
