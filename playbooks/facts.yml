---
- name: Collect GPU facts into an inventory
  # Fail if gpu_hosts matches no host. Ansible would skip the play and exit with 0.
  hosts: >-
    {{ gpu_hosts | default('all')
       if query('ansible.builtin.inventory_hostnames', [gpu_hosts | default('all')] | flatten | join(','))
       else undef(hint='No host matches gpu_hosts. Name an inventory with -i.') }}
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    # Errors are ignored until the last task. If every host failed here, the inventory would not be written.
    - name: Collect the facts
      fleetcheck.gpu.gpu_node_step:
        step: facts
      register: gpu_facts_result
      ignore_errors: true
      ignore_unreachable: true

    - name: Write the inventory  # noqa: run-once[task]
      fleetcheck.gpu.gpu_controller_step:
        step: inventory
      register: gpu_facts_written
      run_once: true

    - name: Fail the hosts that gave no facts
      ansible.builtin.fail:
        msg: "{{ gpu_facts_result.msg | default('The task gave no facts.') }}"
      when: inventory_hostname in gpu_facts_written.failing
