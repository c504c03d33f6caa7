---
# The playbook diagnose has stored the job for each host, so the plan has only passive probes.
- name: Plan
  ansible.builtin.import_tasks: plan.yml

- name: Probe
  ansible.builtin.import_tasks: probe.yml

- name: Judge
  ansible.builtin.import_tasks: judge_fleet.yml

- name: Conclude
  ansible.builtin.import_tasks: conclude.yml
