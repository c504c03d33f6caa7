---
- name: Stop this collection's probes
  hosts: "{{ gpu_hosts | default('all') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Stop the probes through ClusterShell, if gpu_fanout says so  # noqa: run-once[task]
      fleetcheck.gpu.gpu_controller_step:
        step: cancel_all
      register: gpu_left_to_ansible
      run_once: true
      ignore_errors: true  # Whatever goes wrong here, the next task must stop the loads.

    - name: Stop the probes
      fleetcheck.gpu.gpu_node_step:
        step: cancel
      when: inventory_hostname in gpu_left_to_ansible.hosts | default([inventory_hostname])
