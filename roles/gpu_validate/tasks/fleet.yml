---
# This file lets a playbook run both parts with one import_role. Each import makes Ansible load the role again.
- name: Test between nodes
  ansible.builtin.import_tasks: between_nodes.yml

- name: Judge
  ansible.builtin.import_tasks: judge_fleet.yml
