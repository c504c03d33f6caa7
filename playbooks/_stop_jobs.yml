---
# The callback runs this after a signal has stopped a run, with --limit for the hosts that have a job.
- name: Wind up the jobs of a stopped run
  hosts: all:localhost
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Cancel the probes through ClusterShell, if gpu_fanout says so  # noqa: run-once[task]
      fleetcheck.gpu.gpu_controller_step:
        step: all_stop
      register: gpu_fanned_out
      run_once: true

    - name: Cancel the probes, and collect what they had found
      fleetcheck.gpu.gpu_node_step:
        step: stop
      when: inventory_hostname in gpu_fanned_out.left | default([inventory_hostname])
