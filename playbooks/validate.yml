---
- name: Probe and judge
  ansible.builtin.import_playbook: _probe_and_judge.yml

- name: Fail the unfit GPU nodes
  hosts: "{{ gpu_hosts | default('all') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Conclude
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: conclude
