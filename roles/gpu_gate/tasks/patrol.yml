---
- name: Check the gate's settings
  fleetcheck.gpu.gpu_controller_step:
    step: gate_plan_loads
  register: gpu_gate_plan
  any_errors_fatal: true

- name: Look up when each node was last under load  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: patrol_sort
  register: gpu_gate_decisions
  run_once: true

- name: Reserve
  ansible.builtin.import_tasks: turns.yml

- name: Leave the nodes out that are powered down  # noqa: run-once[task]
  ansible.builtin.add_host:
    name: "{{ gpu_gate_dropped_host }}"
    groups: gpu_asleep
  loop: "{{ gpu_gate_turns.results | default([]) | map(attribute='asleep', default=[]) | flatten }}"
  loop_control:
    loop_var: gpu_gate_dropped_host
  changed_when: false
