---
# The playbook validate runs this to avoid loading nodes that have a job. It reads the scheduler, if one is set, and
# reserves nothing.
- name: Find the nodes that have a scheduler  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: validate_sort
  register: gpu_gate_decisions
  run_once: true

- name: Find the nodes that have a job  # noqa: run-once[task]
  fleetcheck.gpu.gpu_node_step:
    step: reserve
    batch: "{{ gpu_gate_batch.id }}"
  delegate_to: "{{ gpu_gate_batch.host }}"
  loop: "{{ gpu_gate_decisions.batches | default([]) }}"
  loop_control:
    loop_var: gpu_gate_batch
    label: "{{ gpu_gate_batch.host }}"
  run_once: true
