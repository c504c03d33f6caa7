---
# Run this before a validation. It checks the gate's settings, and keeps jobs off the nodes until the gate has run.
- name: Plan
  ansible.builtin.import_tasks: plan_loads.yml

- name: Sort the hosts by scheduler  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: gate_sort
  register: gpu_gate_decisions
  run_once: true

- name: Reserve
  ansible.builtin.import_tasks: turns.yml
