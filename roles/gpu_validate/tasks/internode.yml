---
- name: Test the network between nodes
  ansible.builtin.include_tasks: rounds.yml
  when: gpu_validate_plan.between_nodes | default(false) and not gpu_validate_outcome.deferred | default(false)
