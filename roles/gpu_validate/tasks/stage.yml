---
- name: Plan the next rounds  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: plan_rounds
  register: gpu_validate_rounds
  run_once: true

# Ansible runs the hosts that include the same wave together, and one wave after another.
- name: Run the waves
  ansible.builtin.include_tasks: wave.yml
  loop: "{{ gpu_validate_rounds.waves[inventory_hostname] | default([]) }}"
  loop_control:
    loop_var: gpu_validate_wave
