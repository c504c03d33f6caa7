---
# The callback runs this after a signal has stopped a run, with --limit for the hosts that have a job.
- name: Wind up the jobs of a stopped run
  hosts: all:localhost
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Cancel the probes through ClusterShell, if gpu_fanout says so  # noqa: run-once[task]
      fleetcheck.gpu.gpu_controller_step:
        step: stop_all
      register: gpu_left_to_ansible
      run_once: true
      ignore_errors: true  # Whatever goes wrong here, the next task must stop the loads.

    - name: Cancel the probes, and collect what they had found
      fleetcheck.gpu.gpu_node_step:
        step: stop
      when: inventory_hostname in gpu_left_to_ansible.hosts | default([inventory_hostname])
