---
# Upgrades one batch of Slurm nodes, and fails unless all are back in service. docs/upgrade-nodes.md is the guide.
# ansible-playbook -i hosts upgrade-batch.yml --become -e gpu_hosts=canary
- name: Drain the batch, and wait until its jobs have ended
  hosts: "{{ gpu_hosts | default('all') }}"
  gather_facts: false
  any_errors_fatal: true
  vars:
    command: "{{ gpu_gate_scontrol | default('scontrol') }}"
    scontrol: "{{ command.split() if command is string else command }}"
    node: "{{ gpu_gate_node_name | default(inventory_hostname, true) }}"
  tasks:
    - name: Check that a batch is named
      ansible.builtin.assert:
        that: gpu_hosts is defined
        fail_msg: Name the batch with -e gpu_hosts=GROUP, or every node would be drained at once.
        quiet: true

    - name: Check the settings
      ansible.builtin.assert:
        that:
          - gpu_gate_scheduler | default('none') == 'slurm'
          - gpu_history | default(true) | string | lower not in ['false', 'no', 'off', '0']
        fail_msg: This playbook needs Slurm as gpu_gate_scheduler, and the history, which has the rates from before.
        quiet: true

    - name: Talk to Slurm
      delegate_to: "{{ gpu_gate_host | default('localhost') }}"
      environment: "{{ gpu_gate_environment | default({}) }}"
      block:
        - name: Read the node's state
          ansible.builtin.command:
            argv: "{{ scontrol + ['show', 'node', node] }}"
          register: listing
          changed_when: false

        - name: Stop if the node is closed for another reason, which a drain would overwrite
          ansible.builtin.assert:
            that: "'Reason=' not in listing.stdout or 'Reason=upgrade [' in listing.stdout"
            fail_msg: "{{ node }} is closed already. Return it to service, or take it out of the batch."
            quiet: true

        - name: Drain the node
          ansible.builtin.command:
            argv: "{{ scontrol + ['update', 'nodename=' ~ node, 'state=drain', 'reason=upgrade'] }}"
          changed_when: true

        - name: Wait until the node is idle, for up to a day
          ansible.builtin.command:
            argv: "{{ scontrol + ['show', 'node', node] }}"
          register: listing
          until: listing.stdout is search('State=IDLE\S*DRAIN') and 'COMPLETING' not in listing.stdout
          retries: 8640
          delay: 10
          changed_when: false

    - name: Let the gate resume these nodes, and keep a slower one closed until a person has looked
      ansible.builtin.set_fact:
        gpu_gate_new_node_reason: upgrade
        gpu_gate_review: "{{ [gpu_gate_review | default([]), 'fleet.regression'] | flatten }}"

- name: Measure the batch before the upgrade, with the same tests as after it
  ansible.builtin.import_playbook: fleetcheck.gpu.validate

- name: Upgrade the batch
  hosts: "{{ gpu_hosts | default('all') }}"
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Stop if a node was unfit or in use before the upgrade
      ansible.builtin.assert:
        that:
          - ansible_play_hosts | length == ansible_play_hosts_all | length
          - gpu_validate_result.status in ['pass', 'warn']
        fail_msg: Not every node of the batch passed before the upgrade. None was upgraded, and all stay drained.
        quiet: true

    - name: Run the site's own upgrade
      ansible.builtin.include_tasks: "{{ upgrade_tasks | default('site-upgrade.yml') }}"

- name: Test the batch, and return the fit nodes to service
  ansible.builtin.import_playbook: fleetcheck.gpu.onboard
  vars:
    # Hold a node that the upgrade has slowed. Admit one with other warnings, such as drift while the fleet is mixed.
    gpu_gate_admit_warn: >-
      {{ gpu_validate_result.findings | selectattr('after_upgrade', 'defined') | rejectattr('waived', 'defined')
         | list | length == 0 }}

- name: Stop the rollout unless the whole batch is back in service
  hosts: "{{ gpu_hosts | default('all') }}"
  gather_facts: false
  tasks:
    - name: Check that the gate admitted the node
      ansible.builtin.assert:
        that: inventory_hostname in groups.gpu_admitted | default([])
        fail_msg: "{{ inventory_hostname }} is not back in service: {{ gpu_gate_result.reason | default('no test') }}"
        quiet: true
