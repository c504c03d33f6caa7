---
- name: Decide which hosts are fit  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: gate_decide
  register: gpu_gate_decisions
  run_once: true

- name: Tell the scheduler  # noqa: run-once[task]
  fleetcheck.gpu.gpu_node_step:
    step: tell_scheduler
    batch: "{{ gpu_gate_batch.id }}"
  delegate_to: "{{ gpu_gate_batch.host }}"
  loop: "{{ gpu_gate_decisions.batches | default([]) }}"
  loop_control:
    loop_var: gpu_gate_batch
    label: "{{ gpu_gate_batch.host }}"
  run_once: true

- name: Count the admitted and the held  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: gate_tally
  register: gpu_gate_tally
  run_once: true
