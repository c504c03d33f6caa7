---
- name: Find the held nodes that have no job
  # Fail if gpu_hosts matches no host. Ansible would skip the play and exit with 0.
  hosts: >-
    {{ gpu_hosts | default('all')
       if query('ansible.builtin.inventory_hostnames', [gpu_hosts | default('all')] | flatten | join(','))
       else undef(hint='No host matches gpu_hosts. Name an inventory with -i.') }}
  gather_facts: false
  strategy: ansible.builtin.linear
  any_errors_fatal: true
  tasks:
    - name: Let only one repair run  # noqa: run-once[task]
      fleetcheck.gpu.gpu_controller_step:
        step: repair_plan
      run_once: true

    - name: Check the settings, and look up earlier repairs  # noqa: run-once[task]
      fleetcheck.gpu.gpu_controller_step:
        step: repair_sort
      register: gpu_repair_sorted
      run_once: true

    - name: Read the scheduler  # noqa: run-once[task]
      fleetcheck.gpu.gpu_node_step:
        step: repair_find
        batch: "{{ gpu_gate_batch.id }}"
      delegate_to: "{{ gpu_gate_batch.host }}"
      loop: "{{ gpu_repair_sorted.batches }}"
      loop_control:
        loop_var: gpu_gate_batch
        label: "{{ gpu_gate_batch.host }}"
      register: gpu_repair_found
      run_once: true

    - name: Name the held nodes for the next play  # noqa: run-once[task]
      ansible.builtin.set_fact:
        gpu_repair_round_0: "{{ gpu_repair_found.results | default([]) | map(attribute='idle') | flatten | join(',') }},"
      delegate_to: "{{ hostvars.localhost.inventory_hostname }}"
      delegate_facts: true
      when: gpu_repair_found.results | default([]) | map(attribute='idle') | flatten | length > 0
      run_once: true

- name: Look at the held nodes
  hosts: "{{ hostvars.localhost.gpu_repair_round_0 | default('!all') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  vars:
    gpu_repair_round: 0
  tasks:
    - name: Run the passive probes
      ansible.builtin.import_tasks: tasks/validate_held.yml

    - name: Choose
      ansible.builtin.import_tasks: tasks/choose_repair.yml

# A play cannot loop. There is a round for each of the four steps, and one to finish what a killed run has left.
- name: Round 1
  ansible.builtin.import_playbook: _repair_round.yml
  vars:
    gpu_repair_round: 1

- name: Round 2
  ansible.builtin.import_playbook: _repair_round.yml
  vars:
    gpu_repair_round: 2

- name: Round 3
  ansible.builtin.import_playbook: _repair_round.yml
  vars:
    gpu_repair_round: 3

- name: Round 4
  ansible.builtin.import_playbook: _repair_round.yml
  vars:
    gpu_repair_round: 4

- name: Round 5
  ansible.builtin.import_playbook: _repair_round.yml
  vars:
    gpu_repair_round: 5

- name: Sum up
  hosts: "{{ gpu_hosts | default('all') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Say what became of the held nodes  # noqa: run-once[task]
      fleetcheck.gpu.gpu_controller_step:
        step: repair_conclude
      register: gpu_repair_tally
      run_once: true

    - name: Publish that to the workflow  # noqa: run-once[task]
      ansible.builtin.set_stats:
        data:
          gpu_repaired: "{{ gpu_repair_tally.back }}"
          gpu_held: "{{ gpu_repair_tally.held | list }}"
          gpu_held_reasons: "{{ gpu_repair_tally.held }}"
      run_once: true

    - name: Fail the hosts that were worked on and are still held
      ansible.builtin.fail:
        msg: "{{ gpu_repair_tally.failures[inventory_hostname] }}"
      when: inventory_hostname in gpu_repair_tally.failures
