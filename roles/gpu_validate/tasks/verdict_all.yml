---
- name: Give all hosts their verdicts at once  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: verdict_all
  when: gpu_way.fans_out | default(false)
  run_once: true
