---
# The plays that validate, onboard and patrol share. They fail a host only for bad settings.
# Only the role's `main` has an argument spec. rolespec_validate keeps Ansible from loading it for each import.
# The group gpu_left_out has the hosts that have no GPU, and those that their scheduler has powered down.
# Under gpu_fanout one task does the work of all hosts, and the play with a task for each host then has no hosts.
- name: Prepare the validation
  # Fail if gpu_hosts matches no host. Ansible would skip the play and exit with 0, as if the fleet had passed.
  hosts: >-
    {{ [gpu_hosts | default('all'), ['!gpu_left_out'] if 'gpu_left_out' in groups else []] | flatten
       if query('ansible.builtin.inventory_hostnames', [gpu_hosts | default('all')] | flatten | join(','))
       else undef(hint='No host matches gpu_hosts. Name an inventory with -i.') }}
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: plan_all
        rolespec_validate: false

- name: Check the settings of every GPU node
  hosts: >-
    {{ '!all' if hostvars.localhost.gpu_way.fans_out | default(false)
       else [gpu_hosts | default('all'), ['!gpu_left_out'] if 'gpu_left_out' in groups else []] | flatten }}
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: plan
        rolespec_validate: false

- name: Probe the GPU nodes
  hosts: "{{ [gpu_hosts | default('all'), ['!gpu_left_out'] if 'gpu_left_out' in groups else []] | flatten }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  serial: "{{ gpu_validate_batch_size | default(0) }}"
  tasks:
    - name: Probe
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: probe_all
        rolespec_validate: false

- name: Judge the GPU nodes as one fleet
  hosts: "{{ [gpu_hosts | default('all'), ['!gpu_left_out'] if 'gpu_left_out' in groups else []] | flatten }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Test between nodes, and judge
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: fleet
        rolespec_validate: false
