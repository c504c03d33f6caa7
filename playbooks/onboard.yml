---
- name: Check the gate
  ansible.builtin.import_playbook: _plan_gate.yml

- name: Reserve the idle nodes
  hosts: "{{ gpu_hosts | default('all') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Reserve
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_gate
        tasks_from: onboard

- name: Probe and judge
  ansible.builtin.import_playbook: _probe_and_judge.yml

- name: Gate
  ansible.builtin.import_playbook: _gate.yml
