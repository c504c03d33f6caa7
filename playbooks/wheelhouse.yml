---
- name: Download the wheels for nodes that have no network
  hosts: localhost
  connection: local
  gather_facts: false
  become: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  tasks:
    - name: Check the variables
      fleetcheck.gpu.gpu_controller_step:
        step: check_names

    - name: Fill the wheelhouse
      fleetcheck.gpu.gpu_wheelhouse:
        # Resolved here, because a local module starts in the playbook's folder and not in the working directory.
        path: "{{ gpu_wheelhouse_path | default('gpu-wheelhouse', true) | string | expanduser | realpath }}"
        python: >-
          {{ gpu_wheelhouse_python | mandatory("Give the nodes' Python version, as in -e gpu_wheelhouse_python=3.12") }}
        arch: "{{ gpu_wheelhouse_arch | default(omit) }}"
        cuda: "{{ gpu_wheelhouse_cuda | default(omit) }}"
        nccl: "{{ gpu_wheelhouse_nccl | default(omit) }}"
      register: gpu_wheelhouse_result

    - name: Say what to do next
      ansible.builtin.debug:
        msg: >-
          {{ gpu_wheelhouse_result.path }} holds {{ gpu_wheelhouse_result.wheels | length }} wheels
          ({{ gpu_wheelhouse_result.size_bytes | human_readable }}) for {{ gpu_wheelhouse_result.targets | join('; ') }}.
          Copy it to the nodes, or to storage that they share, and set gpu_runtime_wheelhouse to its path there.
