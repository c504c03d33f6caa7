---
# This file lets a playbook run both parts with one import_role. Each import makes Ansible load the role again.
- name: Test between nodes
  ansible.builtin.import_tasks: between_nodes.yml
  vars:
    # The rounds cannot go by gpu_way itself, which is still set in a user's own play after one of our playbooks.
    gpu_fans_out: "{{ gpu_way.fans_out | default(false) }}"

- name: Judge
  ansible.builtin.import_tasks: judge_fleet.yml
  vars:
    gpu_fans_out: "{{ gpu_way.fans_out | default(false) }}"
