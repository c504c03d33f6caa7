---
# The callback runs this after a signal has stopped a run, with --limit for the hosts that have a job.
- name: Wind up the jobs of a stopped run
  hosts: all:localhost
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Cancel the probes, and collect what they had found
      fleetcheck.gpu.gpu_node_step:
        step: stop
