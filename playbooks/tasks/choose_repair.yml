---
- name: Ask each node whether a step is safe  # noqa: ignore-errors
  fleetcheck.gpu.gpu_node_step:
    step: repair_ask
  ignore_errors: true
  ignore_unreachable: true

- name: Choose each node's next step  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: repair_choose
  register: gpu_repair_chosen
  run_once: true
  any_errors_fatal: true

- name: Collect the evidence  # noqa: ignore-errors
  fleetcheck.gpu.gpu_node_step:
    step: repair_evidence
  ignore_errors: true
  ignore_unreachable: true

- name: Group the nodes of the next round  # noqa: run-once[task]
  ansible.builtin.add_host:
    name: "{{ gpu_repair_host }}"
    groups: "{{ gpu_repair_chosen.group }}"
  loop: "{{ gpu_repair_chosen.next }}"
  loop_control:
    loop_var: gpu_repair_host
  changed_when: false
