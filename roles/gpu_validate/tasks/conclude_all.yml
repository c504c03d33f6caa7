---
# This takes the place of conclude.yml under gpu_fanout, where all hosts have their verdicts by now.
- name: Publish
  ansible.builtin.import_tasks: publish.yml

- name: Enforce
  ansible.builtin.import_tasks: enforce.yml
