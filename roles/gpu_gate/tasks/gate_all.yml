---
# For the playbooks onboard and patrol. Without gpu_fanout, the play before has checked the settings.
- name: Check the gate's settings of all hosts at once  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: gate_plan_all
  when: gpu_way.fans_out | default(false)
  run_once: true

- name: Gate
  ansible.builtin.import_tasks: gate.yml
