---
- name: Read the history
  # The task runs once, on the controller. --limit may exclude localhost, and then any other host stands in for it.
  hosts: "{{ 'localhost:all' if ansible_limit is defined else 'localhost' }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Tell the life of a host or a part  # noqa: run-once[task]
      fleetcheck.gpu.gpu_controller_step:
        step: history
      run_once: true
