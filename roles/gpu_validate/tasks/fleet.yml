---
# For the collection's playbooks. Each import_role makes Ansible load the role again, so this file has three parts.
- name: List the tests between nodes  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: list_rounds
  register: gpu_validate_listed
  run_once: true
  vars:
    gpu_fans_out: "{{ gpu_way.fans_out | default(false) }}"

- name: Run the rounds of each probe that spans nodes  # noqa: run-once[task]
  ansible.builtin.include_tasks: rounds.yml
  loop: "{{ gpu_validate_listed.probes | default(gpu_validate_plan.probes_between_nodes | default([])) }}"
  loop_control:
    loop_var: gpu_validate_rounds_probe
  run_once: "{{ gpu_validate_listed.run_once | default(false) }}"
  vars:
    gpu_fans_out: "{{ gpu_way.fans_out | default(false) }}"

- name: Judge
  ansible.builtin.import_tasks: judge_fleet.yml

- name: Give all hosts their verdicts at once  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: all_verdict
  when: gpu_way.fans_out | default(false)
  run_once: true
