---
- name: Judge saved runs again
  # The task runs once, on the controller. --limit may exclude localhost, and then any other host stands in for it.
  hosts: "{{ 'localhost:all' if ansible_limit is defined else 'localhost' }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Write a new run  # noqa: run-once[task]
      fleetcheck.gpu.gpu_controller_step:
        step: report
      run_once: true
