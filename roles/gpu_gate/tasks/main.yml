---
- name: Plan
  ansible.builtin.import_tasks: plan.yml

- name: Gate
  ansible.builtin.import_tasks: gate.yml
