---
# For the collection's playbooks. A step through ClusterShell lists the hosts that are `left` to the task after it.
# If none is, run_once has Ansible skip that task once, and not once for each host.
- name: Start the probes through ClusterShell  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: all_start
  when: gpu_way.fans_out | default(false)
  register: gpu_fanned_out
  run_once: true

- name: Start the others  # noqa: run-once[task]
  ansible.builtin.import_tasks: start.yml
  when: inventory_hostname in gpu_fanned_out.left | default([inventory_hostname])
  run_once: "{{ gpu_fanned_out.left | default(none) == [] }}"

- name: Wait for the probes through ClusterShell  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: all_collect
  when: gpu_way.fans_out | default(false)
  register: gpu_fanned_out
  run_once: true

- name: Collect the others  # noqa: run-once[task]
  ansible.builtin.import_tasks: collect.yml
  when: inventory_hostname in gpu_fanned_out.left | default([inventory_hostname])
  run_once: "{{ gpu_fanned_out.left | default(none) == [] }}"
