---
- name: Reserve the idle nodes  # noqa: run-once[task]
  fleetcheck.gpu.gpu_node_step:
    step: reserve
    batch: "{{ gpu_gate_batch.id }}"
  delegate_to: "{{ gpu_gate_batch.host }}"
  loop: "{{ gpu_gate_decisions.batches | default([]) }}"
  loop_control:
    loop_var: gpu_gate_batch
    label: "{{ gpu_gate_batch.host }}"
  register: gpu_gate_turns
  run_once: true
