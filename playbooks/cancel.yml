---
- name: Stop this collection's probes
  hosts: "{{ gpu_hosts | default('all') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Stop the probes through ClusterShell, if gpu_fanout says so  # noqa: run-once[task]
      fleetcheck.gpu.gpu_controller_step:
        step: all_cancel
      register: gpu_fanned_out
      run_once: true

    - name: Stop the probes
      fleetcheck.gpu.gpu_node_step:
        step: cancel
      when: inventory_hostname in gpu_fanned_out.left | default([inventory_hostname])
