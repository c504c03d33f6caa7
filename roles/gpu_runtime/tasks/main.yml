---
- name: Check the settings
  fleetcheck.gpu.gpu_plan:
    purpose: setup
  register: gpu_runtime_plan

- name: Start building the environment
  fleetcheck.gpu.gpu_job:
    state: started
    plan: "{{ gpu_runtime_plan.journal }}"
  register: gpu_runtime_job

- name: Wait for the environment
  fleetcheck.gpu.gpu_job:
    state: collected
    plan: "{{ gpu_runtime_plan.journal }}"
    job: "{{ gpu_runtime_job }}"
  register: gpu_runtime_result
