---
# The rounds of one probe that spans nodes. Its planner decides what each stage runs, from the results so far.
- name: Run stage 1
  ansible.builtin.import_tasks: stage.yml

- name: Run stage 2
  ansible.builtin.import_tasks: stage.yml

- name: Run stage 3
  ansible.builtin.import_tasks: stage.yml

- name: Run stage 4
  ansible.builtin.import_tasks: stage.yml

- name: Conclude the rounds  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: conclude_rounds
  run_once: true
