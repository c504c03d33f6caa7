---
# No task here connects to a GPU node, so an unreachable node is gated like any other.
- name: Decide, and tell the scheduler
  ansible.builtin.import_tasks: decide.yml

- name: Publish them to the workflow  # noqa: run-once[task]
  ansible.builtin.set_stats:
    data:
      gpu_admitted: "{{ gpu_gate_tally.admitted }}"
      gpu_held: "{{ gpu_gate_tally.held }}"
      gpu_deferred: "{{ gpu_gate_tally.deferred }}"
      gpu_absent: "{{ groups.gpu_absent | default([]) }}"
      gpu_held_reasons: "{{ gpu_gate_tally.reasons }}"
  run_once: true

- name: Group the hosts
  ansible.builtin.group_by:
    key: >-
      {{ 'gpu_admitted' if inventory_hostname in gpu_gate_tally.admitted
         else 'gpu_deferred' if inventory_hostname in gpu_gate_tally.deferred else 'gpu_held' }}
  changed_when: false

- name: Group the hosts that failed before the gate
  ansible.builtin.add_host:
    name: "{{ gpu_gate_dropped_host }}"
    groups: gpu_held
    gpu_gate_dropped_in: "{{ gpu_gate_tally.play }}"  # so that the next batch does not gate it again
  loop: "{{ gpu_gate_tally.dropped }}"
  loop_control:
    loop_var: gpu_gate_dropped_host
  changed_when: false

- name: Admit or hold
  fleetcheck.gpu.gpu_controller_step:
    step: gate_conclude
  register: gpu_gate_result
