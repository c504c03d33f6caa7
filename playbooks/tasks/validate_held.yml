---
- name: Plan
  ansible.builtin.import_role:
    name: fleetcheck.gpu.gpu_validate
    tasks_from: plan

- name: Probe
  ansible.builtin.import_role:
    name: fleetcheck.gpu.gpu_validate
    tasks_from: probe

- name: Judge
  ansible.builtin.import_role:
    name: fleetcheck.gpu.gpu_validate
    tasks_from: judge
