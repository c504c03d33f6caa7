---
- name: Look the unknown hosts up in the scheduler  # noqa: run-once[task]
  fleetcheck.gpu.gpu_node_step:
    step: look_up
    batch: "{{ gpu_gate_batch.id }}"
  delegate_to: "{{ gpu_gate_batch.host }}"
  loop: "{{ gpu_gate_decisions.batches | default([]) }}"
  loop_control:
    loop_var: gpu_gate_batch
    label: "{{ gpu_gate_batch.host }}"
  run_once: true

- name: List the unknown hosts, or ask them through ClusterShell  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: ask_node_all
  register: gpu_left_to_ansible  # noqa: var-naming[no-role-prefix]
  run_once: true

- name: Ask the unknown hosts about their GPUs  # noqa: run-once[task]
  fleetcheck.gpu.gpu_node_step:
    step: ask_node
  when: inventory_hostname in gpu_left_to_ansible.hosts | default([inventory_hostname])
  run_once: "{{ gpu_left_to_ansible.hosts | default(none) == [] }}"
