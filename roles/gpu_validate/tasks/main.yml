---
- name: Plan
  ansible.builtin.import_tasks: plan.yml

- name: Probe
  ansible.builtin.import_tasks: probe.yml

- name: Test between nodes
  ansible.builtin.import_tasks: between_nodes.yml

- name: Judge
  ansible.builtin.import_tasks: judge.yml

- name: Enforce
  ansible.builtin.import_tasks: enforce.yml
