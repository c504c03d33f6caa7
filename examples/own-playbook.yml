---
# Run it with ANSIBLE_CALLBACKS_ENABLED=fleetcheck.gpu.report to get the report too.
- name: Validate the GPU nodes, and go on with the unfit ones too
  hosts: all
  gather_facts: false
  vars:
    gpu_fail_hosts: false
  roles:
    - role: fleetcheck.gpu.gpu_validate
      gpu_validate_level: quick
      gpu_validate_expected_gpu_count: 8
  tasks:
    - name: Say what each node needs
      ansible.builtin.debug:
        msg: "{{ gpu_validate_result.findings | rejectattr('status', 'eq', 'skip') | map(attribute='action') | unique }}"
      when: gpu_validate_result.status != 'pass'
