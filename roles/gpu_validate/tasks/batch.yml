---
- name: Start the round through ClusterShell  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: start_round_all
  when: gpu_fans_out | default(false)
  register: gpu_left_to_ansible  # noqa: var-naming[no-role-prefix]
  run_once: true

# A node whose job fails must stay in the play, to get its verdict.
- name: Start the round  # noqa: ignore-errors
  fleetcheck.gpu.gpu_node_step:
    step: start_round
    validation: "{{ gpu_validate_plan.validation }}"
  when: inventory_hostname in gpu_left_to_ansible.hosts | default([inventory_hostname])
  ignore_errors: true
  ignore_unreachable: true

- name: Wait for the round through ClusterShell  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: collect_round_all
  when: gpu_fans_out | default(false)
  register: gpu_left_to_ansible  # noqa: var-naming[no-role-prefix]
  run_once: true

- name: Wait for the round  # noqa: ignore-errors
  fleetcheck.gpu.gpu_node_step:
    step: collect_round
    validation: "{{ gpu_validate_plan.validation }}"
  when: inventory_hostname in gpu_left_to_ansible.hosts | default([inventory_hostname])
  ignore_errors: true
  ignore_unreachable: true
