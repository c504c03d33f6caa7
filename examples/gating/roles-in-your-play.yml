---
# ANSIBLE_CALLBACKS_ENABLED=fleetcheck.gpu.report ansible-playbook -i hosts.yml roles-in-your-play.yml
- name: Validate and gate the nodes
  hosts: all
  gather_facts: false
  strategy: ansible.builtin.linear
  vars:
    # The unfit hosts must stay in the playbook for its second play.
    gpu_fail_hosts: false
    gpu_gate_admit_warn: false
  tasks:
    # This keeps jobs off the idle nodes while they are tested, and spares the nodes that are in use.
    - name: Reserve
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_gate
        tasks_from: reserve

    # The roles check their own settings. Ansible's check would only cost a task for each host.
    - name: Validate
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_validate
        rolespec_validate: false

    - name: Gate
      ansible.builtin.import_role:
        name: fleetcheck.gpu.gpu_gate
        rolespec_validate: false

- name: Follow up on the nodes that were held
  hosts: gpu_held
  gather_facts: false
  tasks:
    - name: Say what the ticket is about
      ansible.builtin.debug:
        msg: "Ticket for {{ inventory_hostname }}: {{ gpu_gate_result.reason }}"
