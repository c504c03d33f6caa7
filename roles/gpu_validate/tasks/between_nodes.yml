---
- name: Run the rounds of each probe that spans nodes
  ansible.builtin.include_tasks: rounds.yml
  loop: "{{ gpu_validate_plan.probes_between_nodes | default([]) }}"
  loop_control:
    loop_var: gpu_validate_rounds_probe
  when: not gpu_validate_outcome.deferred | default(false)
