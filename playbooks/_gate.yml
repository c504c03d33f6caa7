---
# The last play of the playbooks onboard and patrol.
- name: Admit or hold every GPU node, and only then fail the unfit
  hosts: "{{ [gpu_hosts | default('all'), ['!gpu_left_out'] if 'gpu_left_out' in groups else []] | flatten }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Give the verdicts
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: verdict

    - name: Gate
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_gate
        rolespec_validate: false  # The role checks its own settings. Ansible's check would add a task for each host.

    - name: Enforce
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        tasks_from: enforce
