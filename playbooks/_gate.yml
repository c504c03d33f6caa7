---
# The last plays of the playbooks onboard and patrol. Under gpu_fanout the hosts have their verdicts already.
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

- name: Admit or hold every GPU node, and only then fail the unfit
  hosts: "{{ [gpu_hosts | default('all'), ['!gpu_left_out'] if 'gpu_left_out' in groups else []] | flatten }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Gate
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_gate
        tasks_from: gate
        rolespec_validate: false

    - name: Enforce
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: enforce
        rolespec_validate: false
