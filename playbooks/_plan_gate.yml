---
# The first plays of the playbooks onboard and patrol. Under gpu_fanout the first does the work of the second.
- name: Prepare the gate
  hosts: "{{ gpu_hosts | default('all') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_gate
        tasks_from: plan_loads_all
        rolespec_validate: false

- name: Check the gate's settings of every host
  hosts: >-
    {{ '!all' if hostvars.localhost.gpu_way.fans_out | default(false)
       else gpu_hosts | default('all') }}
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_gate
        tasks_from: plan_loads
        rolespec_validate: false
