---
# The last plays of the playbooks onboard and patrol. The gate's settings are read again, as they may use the verdict.
# Under gpu_fanout the first play has no hosts, and the second begins with its work.
- name: Give every GPU node its verdict
  hosts: >-
    {{ '!all' if hostvars.localhost.gpu_way.fans_out | default(false)
       else [gpu_hosts | default('all'), ['!gpu_left_out'] if 'gpu_left_out' in groups else []] | flatten }}
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Give the verdicts
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: verdict
        rolespec_validate: false

    - name: Check the gate's settings
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_gate
        tasks_from: plan
        rolespec_validate: false

- name: Admit or hold every GPU node, and only then fail the unfit
  hosts: "{{ [gpu_hosts | default('all'), ['!gpu_left_out'] if 'gpu_left_out' in groups else []] | flatten }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Give all verdicts
      ansible.builtin.import_tasks: tasks/verdict_all.yml

    - name: Gate
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_gate
        tasks_from: gate_all
        rolespec_validate: false

    - name: Enforce
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: enforce
        rolespec_validate: false
