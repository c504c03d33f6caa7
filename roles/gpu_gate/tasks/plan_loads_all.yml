---
# With gpu_fanout, this also checks the gate's settings of every host.
- name: Choose the way to the nodes  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: gate_plan_loads_all
  register: gpu_way  # noqa: var-naming[no-role-prefix]
  run_once: true
