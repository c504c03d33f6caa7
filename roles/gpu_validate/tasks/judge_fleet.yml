---
# The free strategy ignores run_once. Each host then runs this, and is compared with the hosts that have finished.
- name: Judge the fleet  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: judge
  register: gpu_validate_judged
  run_once: true

# In a sound fleet no host is listed, and run_once then has this skipped once for all.
- name: Tell the nodes that differ from others  # noqa: run-once[task]
  fleetcheck.gpu.gpu_node_step:
    step: update_journal
  when: inventory_hostname in gpu_validate_judged.hosts | default([inventory_hostname])
  run_once: "{{ gpu_validate_judged.hosts | default(none) == [] }}"
