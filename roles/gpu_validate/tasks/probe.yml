---
- name: Start
  ansible.builtin.import_tasks: start.yml

- name: Collect
  ansible.builtin.import_tasks: collect.yml
