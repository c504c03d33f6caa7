---
- name: Stop this collection's probes
  hosts: "{{ gpu_hosts | default('all') }}"
  gather_facts: false
  tasks:
    - name: Stop the probes
      fleetcheck.gpu.gpu_node_step:
        step: cancel
