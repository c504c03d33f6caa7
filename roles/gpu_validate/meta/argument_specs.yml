---
# The types are raw because the role's first task reads these as people type them, and refuses what it cannot use.
argument_specs:
  main:
    short_description: Probe each node's GPUs, judge the fleet, and fail the unfit hosts
    description:
      - Sets each node up where needed, runs the probes detached on all nodes at once, and judges them as one fleet.
      - Each threshold is also a variable, such as C(gpu_validate_expected_gpu_count), which wins over the dict.
      - It also reads C(gpu_fail_hosts), the variables of the role C(gpu_runtime), and those of the report.
      - Afterwards C(gpu_validate_result) has the host's C(status), C(msg), C(findings) and C(tested).
    author: The fleetcheck.gpu maintainers
    options:
      gpu_validate_level:
        description: V(quick), V(standard) or V(soak).
        type: raw
        default: standard
      gpu_validate_probes:
        description: Any of V(health), V(pcie), V(uvm), V(memtest) and V(stress), in place of the level's own.
        type: raw
        default: []
      gpu_validate_options:
        description: Module options by probe name, or under C(all) for every probe that has them.
        type: raw
        default: {}
      gpu_validate_soak_duration:
        description: The length of the level V(soak), shared equally by the memory test and the stress test.
        type: raw
        default: 1h
      gpu_validate_thresholds:
        description: Thresholds by name.
        type: raw
        default: {}
      gpu_validate_model_thresholds:
        description: Thresholds by words of a GPU model's name, such as V(H100). They win over all others.
        type: raw
        default: {}
      gpu_validate_waivers:
        description:
          - Accepted findings, each with C(check) and C(reason), and optionally C(gpu) and C(expires).
          - Lists named C(gpu_validate_waivers_*) are joined to it.
        type: raw
        default: []
      gpu_validate_baseline:
        description: The folder of an earlier run, or several, to compare with.
        type: raw
        default: []
      gpu_validate_stagger:
        description: The time between one node's start and the next one's.
        type: raw
        default: 0
      gpu_validate_lock_timeout:
        description: How long to wait for another run to free a node.
        type: raw
        default: 30s
      gpu_validate_reconnect_timeout:
        description: How long past its job's expected end to keep trying a host that no longer answers.
        type: raw
        default: 120s
