---
- name: Read the saved run
  # The task runs once, on the controller. --limit may exclude localhost, and then any other host stands in for it.
  hosts: "{{ 'localhost:all' if ansible_limit is defined else 'localhost' }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Choose the unfit hosts  # noqa: run-once[task]
      fleetcheck.gpu.gpu_controller_step:
        step: plan_evidence
      run_once: true

- name: Collect evidence from the unfit hosts
  hosts: "{{ gpu_hosts | default('all') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    # Errors are ignored, because the last play still writes an archive with the ticket for a host that gave nothing.
    - name: Collect the evidence
      fleetcheck.gpu.gpu_node_step:
        step: evidence
      register: gpu_evidence_result
      ignore_errors: true
      ignore_unreachable: true

- name: Account for every unfit host
  hosts: "{{ 'localhost:all' if ansible_limit is defined else 'localhost' }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Pack what is left, and list the archives  # noqa: run-once[task]
      fleetcheck.gpu.gpu_controller_step:
        step: conclude_evidence
      run_once: true
