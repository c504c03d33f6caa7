---
- name: Prepare the GPU nodes
  hosts: "{{ gpu_hosts | default('all') }}"
  gather_facts: false
  roles:
    - fleetcheck.gpu.gpu_runtime
