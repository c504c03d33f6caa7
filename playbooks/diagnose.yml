---
- name: Find the job's nodes
  # Fail if gpu_hosts matches no host. Ansible would skip the play and exit with 0.
  hosts: >-
    {{ gpu_hosts | default('all')
       if query('ansible.builtin.inventory_hostnames', [gpu_hosts | default('all')] | flatten | join(','))
       else undef(hint='No host matches gpu_hosts. Name an inventory with -i.') }}
  gather_facts: false
  strategy: ansible.builtin.linear
  any_errors_fatal: true
  tasks:
    - name: Read gpu_job  # noqa: run-once[task]
      fleetcheck.gpu.gpu_controller_step:
        step: read_job
      register: gpu_diagnose_named
      run_once: true

    - name: Ask the scheduler  # noqa: run-once[task]
      fleetcheck.gpu.gpu_node_step:
        step: find_job
      delegate_to: "{{ gpu_diagnose_named.scheduler_host | default('localhost') }}"
      when: gpu_diagnose_named.scheduler_host is defined
      register: gpu_diagnose_found
      run_once: true

    - name: Name the job's hosts for the later plays  # noqa: run-once[task]
      ansible.builtin.set_fact:
        gpu_hosts_of_the_job: "{{ gpu_diagnose_named.hosts | default(gpu_diagnose_found.hosts) | join(',') }},"
      delegate_to: "{{ hostvars.localhost.inventory_hostname }}"
      delegate_facts: true
      run_once: true

# Each host's job is stored by now, so its plan has only passive probes.
- name: Prepare the validation
  hosts: "{{ hostvars.localhost.gpu_hosts_of_the_job | default('!all') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: plan_all
        rolespec_validate: false

- name: Check the settings of the job's nodes
  hosts: >-
    {{ '!all' if hostvars.localhost.gpu_way.fans_out | default(false)
       else hostvars.localhost.gpu_hosts_of_the_job | default('!all') }}
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: plan
        rolespec_validate: false

- name: Look at the job, and judge its nodes
  hosts: "{{ hostvars.localhost.gpu_hosts_of_the_job | default('!all') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Probe
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: probe_all
        rolespec_validate: false

    - name: Judge
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: fleet
        rolespec_validate: false

    - name: Publish
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: publish
        rolespec_validate: false

    - name: Give all verdicts
      ansible.builtin.import_tasks: tasks/verdict_all.yml

- name: Fail the unfit nodes
  hosts: >-
    {{ hostvars.localhost.gpu_hosts_to_conclude if hostvars.localhost.gpu_way.fans_out | default(false)
       else hostvars.localhost.gpu_hosts_of_the_job | default('!all') }}
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Conclude
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: conclude
        rolespec_validate: false
