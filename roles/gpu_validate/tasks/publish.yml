---
- name: List the fit and the unfit hosts  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: tally
  register: gpu_validate_tally
  run_once: true

- name: Publish them to the workflow  # noqa: run-once[task]
  ansible.builtin.set_stats:
    data:
      gpu_fit: "{{ gpu_validate_tally.fit }}"
      gpu_unfit: "{{ gpu_validate_tally.unfit }}"
      gpu_unfit_reasons: "{{ gpu_validate_tally.reasons }}"
  run_once: true

# Under gpu_fanout only the unfit hosts need tasks of their own, which fail them. One fit host joins them, because
# Ansible ends the whole playbook if all hosts of a play fail.
- name: Name the hosts for the last play  # noqa: run-once[task] var-naming[no-role-prefix]
  ansible.builtin.set_fact:
    gpu_hosts_to_conclude: "{{ (gpu_validate_tally.unfit + gpu_validate_tally.fit[:1]) | join(',') }},"
  delegate_to: "{{ hostvars.localhost.inventory_hostname }}"
  delegate_facts: true
  when: gpu_way.fans_out | default(false)
  run_once: true
