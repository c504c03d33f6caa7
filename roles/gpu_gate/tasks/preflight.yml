---
# Run this before a validation, so that a mistake in the gate's settings shows before the load. It changes nothing.
- name: Plan
  ansible.builtin.import_tasks: plan.yml

- name: Sort the hosts by scheduler  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: gate_sort
  register: gpu_gate_decisions
  run_once: true

- name: Look for the nodes in the scheduler  # noqa: run-once[task]
  fleetcheck.gpu.gpu_node_step:
    step: try_scheduler
    batch: "{{ gpu_gate_batch.id }}"
  delegate_to: "{{ gpu_gate_batch.host }}"
  loop: "{{ gpu_gate_decisions.batches | default([]) }}"
  loop_control:
    loop_var: gpu_gate_batch
    label: "{{ gpu_gate_batch.host }}"
  run_once: true
