---
# This is in no role, because at a role's end Ansible reads every host's variables, which by then have large facts.
- name: Give all hosts their verdicts at once  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: verdict_all
  when: gpu_way.fans_out | default(false)
  run_once: true
