---
- name: List the tests between nodes  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: list_rounds
  register: gpu_validate_rounds_listed
  run_once: true

# If `when` has skipped the first host, and so the task above, each host goes by its own plan.
- name: Run the rounds of each probe that spans nodes  # noqa: run-once[task]
  ansible.builtin.include_tasks: rounds.yml
  loop: "{{ gpu_validate_rounds_listed.probes | default(gpu_validate_plan.probes_between_nodes | default([])) }}"
  loop_control:
    loop_var: gpu_validate_rounds_probe
  when: >-
    inventory_hostname in gpu_validate_rounds_listed.hosts if gpu_validate_rounds_listed.hosts is defined
    else not gpu_validate_outcome.deferred | default(false)
  run_once: "{{ gpu_validate_rounds_listed.run_once | default(false) }}"
