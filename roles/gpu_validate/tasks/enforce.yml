---
- name: Fail the unfit hosts
  ansible.builtin.fail:
    msg: "{{ gpu_validate_result.status }}: {{ gpu_validate_result.msg }}"
  when: gpu_validate_result.fails_host
