---
# Under the free strategy every host runs this, and is judged beside those that have finished.
- name: Judge the fleet  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: judge
  run_once: true
