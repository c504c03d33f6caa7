---
# When a signal has stopped a run, the callback runs this playbook after _stop_jobs.yml. It passes gpu_gate_decisions.
- name: Wind up the reservation of a stopped run
  hosts: localhost
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Hold the nodes that have failed, and give the others back
      fleetcheck.gpu.gpu_node_step:
        step: tell_after_stop
        batch: "{{ gpu_gate_batch.id }}"
      delegate_to: "{{ gpu_gate_batch.host }}"
      loop: "{{ gpu_gate_decisions.batches }}"
      loop_control:
        loop_var: gpu_gate_batch
