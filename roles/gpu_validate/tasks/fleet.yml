---
# One file for both, because Ansible reads the role's argument spec again for each import.
- name: Test between nodes
  ansible.builtin.import_tasks: internode.yml

- name: Judge
  ansible.builtin.import_tasks: judge_fleet.yml
