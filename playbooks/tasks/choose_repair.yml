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

- name: Name the nodes of the next round  # noqa: run-once[task] var-naming[no-jinja]
  ansible.builtin.set_fact:
    "gpu_repair_round_{{ gpu_repair_round | int + 1 }}": "{{ gpu_repair_chosen.next | join(',') }},"
  delegate_to: "{{ hostvars.localhost.inventory_hostname }}"
  delegate_facts: true
  when: gpu_repair_chosen.next | length > 0
  run_once: true
