---
- name: Plan the next rounds  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: plan_rounds
  register: gpu_validate_rounds
  run_once: true

# Ansible runs the hosts that include the same batch together, and one batch after another.
- name: Run the batches
  ansible.builtin.include_tasks: batch.yml
  loop: "{{ gpu_validate_rounds.batches[inventory_hostname] | default([]) }}"
  loop_control:
    loop_var: gpu_validate_rounds_batch
