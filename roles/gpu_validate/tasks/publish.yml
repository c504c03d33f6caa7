---
- name: List the fit and the unfit hosts  # noqa: run-once[task]
  fleetcheck.gpu.gpu_controller_step:
    step: tally
  register: gpu_validate_tally
  run_once: true

- name: Publish them to the workflow  # noqa: run-once[task]
  ansible.builtin.set_stats:
    data:
      gpu_fit: "{{ gpu_validate_tally.fit }}"
      gpu_unfit: "{{ gpu_validate_tally.unfit }}"
      gpu_unfit_reasons: "{{ gpu_validate_tally.reasons }}"
  run_once: true

# Under gpu_fanout all hosts have their verdicts by now, so only the unfit ones need tasks of their own.
- name: Group the unfit hosts  # noqa: run-once[task]
  ansible.builtin.add_host:
    name: "{{ gpu_validate_unfit_host }}"
    groups: gpu_found_unfit
  loop: "{{ gpu_validate_tally.unfit if gpu_way.fans_out | default(false) else [] }}"
  loop_control:
    loop_var: gpu_validate_unfit_host
  changed_when: false
