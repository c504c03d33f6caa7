---
# For the collection's playbooks. A step through ClusterShell lists the hosts that are left to the task after it.
# If none is, run_once has that task skipped once for all. `when` in place of gpu_only_on would register a host's skip
# on all hosts.
- name: Start the probes through ClusterShell  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: start_all
  when: gpu_way.fans_out | default(false)
  register: gpu_left_to_ansible  # noqa: var-naming[no-role-prefix]
  run_once: true

- name: Start the others  # noqa: run-once[task]
  ansible.builtin.import_tasks: start.yml
  vars:
    gpu_only_on: "{{ gpu_left_to_ansible.hosts | default(none) }}"
  run_once: "{{ gpu_left_to_ansible.hosts | default(none) == [] }}"

- name: Wait for the probes through ClusterShell  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: collect_all
  when: gpu_way.fans_out | default(false)
  register: gpu_left_to_ansible  # noqa: var-naming[no-role-prefix]
  run_once: true

- name: Collect the others  # noqa: run-once[task]
  ansible.builtin.import_tasks: collect.yml
  vars:
    gpu_only_on: "{{ gpu_left_to_ansible.hosts | default(none) }}"
  run_once: "{{ gpu_left_to_ansible.hosts | default(none) == [] }}"
