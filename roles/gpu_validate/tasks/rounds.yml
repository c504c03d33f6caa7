---
- name: Pair each node with one near it and one far away
  ansible.builtin.import_tasks: stage.yml

- name: Retest the members of bad pairs
  ansible.builtin.import_tasks: stage.yml

- name: Retest those that found no proven partner
  ansible.builtin.import_tasks: stage.yml

- name: Run each rack, and all good nodes together
  ansible.builtin.import_tasks: stage.yml

- name: Conclude the rounds  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: conclude_rounds
  run_once: true
