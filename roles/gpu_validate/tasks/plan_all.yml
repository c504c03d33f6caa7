---
# With gpu_fanout, this also plans every host's validation.
- name: Choose the way to the nodes  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: plan_all
  register: gpu_way  # noqa: var-naming[no-role-prefix]
  run_once: true
