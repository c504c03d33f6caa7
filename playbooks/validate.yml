---
- name: Ask the scheduler which nodes have a job
  hosts: "{{ [gpu_hosts | default('all'), ['!gpu_left_out'] if 'gpu_left_out' in groups else []] | flatten }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Ask
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_gate
        tasks_from: validate
        rolespec_validate: false

- name: Probe and judge
  ansible.builtin.import_playbook: _probe_and_judge.yml

- name: List the fit and the unfit GPU nodes
  hosts: "{{ [gpu_hosts | default('all'), ['!gpu_left_out'] if 'gpu_left_out' in groups else []] | flatten }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Publish
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: publish
        rolespec_validate: false

    - name: Give all verdicts
      ansible.builtin.import_tasks: tasks/verdict_all.yml

- name: Fail the unfit GPU nodes
  hosts: >-
    {{ hostvars.localhost.gpu_hosts_to_conclude if hostvars.localhost.gpu_way.fans_out | default(false)
       else [gpu_hosts | default('all'), ['!gpu_left_out'] if 'gpu_left_out' in groups else []] | flatten }}
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Conclude
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: conclude
        rolespec_validate: false
