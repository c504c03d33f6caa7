---
- name: Prepare the GPU nodes
  hosts: "{{ gpu_hosts | default('all') }}"
  gather_facts: false
  tasks:
    - name: Set up
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_runtime
        rolespec_validate: false  # The role checks its own settings. Ansible's check would add a task for each host.
