---
# The free strategy ignores run_once. Each host then runs this, and is compared with the hosts that have finished.
- name: Judge the fleet  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: judge
  run_once: true
