---
# One round of the playbook repair: each node gets one step and a retest, and the gate decides.
- name: Repair, round {{ gpu_repair_round | default('') }}
  hosts: "{{ hostvars.localhost['gpu_repair_round_' ~ gpu_repair_round | default('')] | default('!all') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Reserve the nodes, and note the step in their reason  # noqa: run-once[task]
      fleetcheck.gpu.gpu_node_step:
        step: repair_reserve
        batch: "{{ gpu_gate_batch.id }}"
      delegate_to: "{{ gpu_gate_batch.host }}"
      loop: "{{ gpu_repair_sorted.batches }}"
      loop_control:
        loop_var: gpu_gate_batch
        label: "{{ gpu_gate_batch.host }}"
      run_once: true
      any_errors_fatal: true

    # Errors are ignored so that every node reaches the gate, which ends its reservation.
    - name: Begin the step  # noqa: ignore-errors
      fleetcheck.gpu.gpu_node_step:
        step: repair_start
      ignore_errors: true
      ignore_unreachable: true

    - name: Wait for the step  # noqa: ignore-errors
      fleetcheck.gpu.gpu_node_step:
        step: repair_wait
      ignore_errors: true
      ignore_unreachable: true

    - name: Retest
      ansible.builtin.import_tasks: tasks/validate_held.yml

    - name: Check the gate's settings
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_gate
        tasks_from: plan

    - name: Gate
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_gate
        tasks_from: decide

    - name: Choose
      ansible.builtin.import_tasks: tasks/choose_repair.yml
