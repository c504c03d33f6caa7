# The public names of 1.2.0. Later releases may only add to them.
modules:
  gpu_compute:
    options:
      gpus: {type: list, default: null, required: false, elements: str}
      thresholds: {type: dict, default: null, required: false}
      fail_on:
        type: str
        default: fail
        required: false
        choices: [fail, warn, never]
      timeout: {type: str, default: null, required: false}
      python: {type: path, default: null, required: false}
      host_root: {type: path, default: /, required: false}
      kernel_log: {type: path, default: null, required: false}
      allow_busy: {type: bool, default: false, required: false}
      rounds: {type: int, default: 40, required: false}
      units:
        type: list
        default: [all]
        required: false
        elements: str
      seed: {type: int, default: null, required: false}
      inject: {type: raw, default: null, required: false}
    returns: [ansible_facts, msg, status]
    check_mode: true
  gpu_facts:
    options:
      gpus: {type: list, default: null, required: false, elements: str}
      thresholds: {type: dict, default: null, required: false}
      fail_on:
        type: str
        default: fail
        required: false
        choices: [fail, warn, never]
      timeout: {type: str, default: null, required: false}
      python: {type: path, default: null, required: false}
      host_root: {type: path, default: /, required: false}
      kernel_log: {type: path, default: null, required: false}
      allow_busy: {type: bool, default: false, required: false}
    returns: [ansible_facts]
    check_mode: true
  gpu_health:
    options:
      gpus: {type: list, default: null, required: false, elements: str}
      thresholds: {type: dict, default: null, required: false}
      fail_on:
        type: str
        default: fail
        required: false
        choices: [fail, warn, never]
      timeout: {type: str, default: null, required: false}
      python: {type: path, default: null, required: false}
      host_root: {type: path, default: /, required: false}
      kernel_log: {type: path, default: null, required: false}
      allow_busy: {type: bool, default: false, required: false}
      xid_lookback: {type: str, default: 24h, required: false}
    returns: [ansible_facts, msg, status]
    check_mode: true
  gpu_host:
    options:
      gpus: {type: list, default: null, required: false, elements: str}
      thresholds: {type: dict, default: null, required: false}
      fail_on:
        type: str
        default: fail
        required: false
        choices: [fail, warn, never]
      timeout: {type: str, default: null, required: false}
      python: {type: path, default: null, required: false}
      host_root: {type: path, default: /, required: false}
      kernel_log: {type: path, default: null, required: false}
      allow_busy: {type: bool, default: false, required: false}
      xid_lookback: {type: str, default: 24h, required: false}
      file_systems: {type: list, default: null, required: false, elements: str}
      site_checks: {type: list, default: null, required: false, elements: dict}
    returns: [ansible_facts, msg, status]
    check_mode: true
  gpu_memtest:
    options:
      gpus: {type: list, default: null, required: false, elements: str}
      thresholds: {type: dict, default: null, required: false}
      fail_on:
        type: str
        default: fail
        required: false
        choices: [fail, warn, never]
      timeout: {type: str, default: null, required: false}
      python: {type: path, default: null, required: false}
      host_root: {type: path, default: /, required: false}
      kernel_log: {type: path, default: null, required: false}
      allow_busy: {type: bool, default: false, required: false}
      size: {type: str, default: max, required: false}
      tests:
        type: list
        default: [quick]
        required: false
        elements: str
      iterations: {type: int, default: null, required: false}
      duration: {type: str, default: null, required: false}
      fade_time: {type: str, default: 60s, required: false}
      hot: {type: bool, default: false, required: false}
      seed: {type: int, default: null, required: false}
      backend:
        type: str
        default: auto
        required: false
        choices: [auto, cuda, opencl]
      platform: {type: str, default: null, required: false}
      device: {type: str, default: null, required: false}
      allow_cpu: {type: bool, default: false, required: false}
      inject:
        type: list
        default: null
        required: false
        elements: dict
        options:
          offset: {type: int, default: null, required: true}
          bit: {type: int, default: null, required: true}
    returns: [ansible_facts, msg, status]
    check_mode: true
  gpu_nccl:
    options:
      gpus: {type: list, default: null, required: false, elements: str}
      thresholds: {type: dict, default: null, required: false}
      fail_on:
        type: str
        default: fail
        required: false
        choices: [fail, warn, never]
      timeout: {type: str, default: null, required: false}
      python: {type: path, default: null, required: false}
      host_root: {type: path, default: /, required: false}
      kernel_log: {type: path, default: null, required: false}
      allow_busy: {type: bool, default: false, required: false}
      size: {type: str, default: 1GiB, required: false}
      repeats: {type: int, default: 10, required: false}
      step_timeout: {type: str, default: 60s, required: false}
      nccl_library: {type: path, default: null, required: false}
      nccl_environment: {type: dict, default: null, required: false}
      loopback: {type: bool, default: true, required: false}
    returns: [ansible_facts, msg, status]
    check_mode: true
  gpu_network:
    options:
      gpus: {type: list, default: null, required: false, elements: str}
      thresholds: {type: dict, default: null, required: false}
      fail_on:
        type: str
        default: fail
        required: false
        choices: [fail, warn, never]
      timeout: {type: str, default: null, required: false}
      python: {type: path, default: null, required: false}
      host_root: {type: path, default: /, required: false}
      kernel_log: {type: path, default: null, required: false}
      allow_busy: {type: bool, default: false, required: false}
    returns: [ansible_facts, msg, status]
    check_mode: true
  gpu_p2p:
    options:
      gpus: {type: list, default: null, required: false, elements: str}
      thresholds: {type: dict, default: null, required: false}
      fail_on:
        type: str
        default: fail
        required: false
        choices: [fail, warn, never]
      timeout: {type: str, default: null, required: false}
      python: {type: path, default: null, required: false}
      host_root: {type: path, default: /, required: false}
      kernel_log: {type: path, default: null, required: false}
      allow_busy: {type: bool, default: false, required: false}
      size: {type: str, default: 512MiB, required: false}
      copies: {type: int, default: 3, required: false}
    returns: [ansible_facts, msg, status]
    check_mode: true
  gpu_pcie_validate:
    options:
      gpus: {type: list, default: null, required: false, elements: str}
      thresholds: {type: dict, default: null, required: false}
      fail_on:
        type: str
        default: fail
        required: false
        choices: [fail, warn, never]
      timeout: {type: str, default: null, required: false}
      python: {type: path, default: null, required: false}
      host_root: {type: path, default: /, required: false}
      kernel_log: {type: path, default: null, required: false}
      allow_busy: {type: bool, default: false, required: false}
      size: {type: str, default: 128MiB, required: false}
      window_ms: {type: int, default: 1000, required: false}
      interval_ms: {type: int, default: 100, required: false}
      memory_mode:
        type: str
        default: pinned
        required: false
        choices: [pinned, pageable, unpinned]
      beside_jobs: {type: bool, default: false, required: false}
    returns: [ansible_facts, msg, status]
    check_mode: true
  gpu_stress:
    options:
      gpus: {type: list, default: null, required: false, elements: str}
      thresholds: {type: dict, default: null, required: false}
      fail_on:
        type: str
        default: fail
        required: false
        choices: [fail, warn, never]
      timeout: {type: str, default: null, required: false}
      python: {type: path, default: null, required: false}
      host_root: {type: path, default: /, required: false}
      kernel_log: {type: path, default: null, required: false}
      allow_busy: {type: bool, default: false, required: false}
      duration: {type: str, default: 60s, required: false}
      precisions:
        type: list
        default: [fp16, bf16, tf32, fp8, fp32, fp64]
        required: false
        elements: str
      rest: {type: str, default: '0', required: false}
      rest_every: {type: str, default: 5m, required: false}
      seed: {type: int, default: null, required: false}
    returns: [ansible_facts, msg, status]
    check_mode: true
  gpu_uvm_probe:
    options:
      gpus: {type: list, default: null, required: false, elements: str}
      thresholds: {type: dict, default: null, required: false}
      fail_on:
        type: str
        default: fail
        required: false
        choices: [fail, warn, never]
      timeout: {type: str, default: null, required: false}
      python: {type: path, default: null, required: false}
      host_root: {type: path, default: /, required: false}
      kernel_log: {type: path, default: null, required: false}
      allow_busy: {type: bool, default: false, required: false}
      size: {type: str, default: 4MiB, required: false}
    returns: [ansible_facts, msg, status]
    check_mode: true
  gpu_wheelhouse:
    options:
      gpus: {type: raw, default: null, required: false}
      thresholds: {type: raw, default: null, required: false}
      fail_on: {type: raw, default: null, required: false}
      timeout: {type: raw, default: null, required: false}
      python: {type: raw, default: null, required: true}
      host_root: {type: raw, default: null, required: false}
      kernel_log: {type: raw, default: null, required: false}
      allow_busy: {type: raw, default: null, required: false}
      path: {type: path, default: null, required: true}
      arch: {type: raw, default: x86_64, required: false}
      cuda: {type: raw, default: '12,13', required: false}
      nccl: {type: bool, default: true, required: false}
    returns: [path, size_bytes, targets, wheels]
playbooks:
  names: [cancel, evidence, facts, history, onboard, patrol, report, setup, validate, wheelhouse]
  task_files: [gpu_runtime/main, gpu_validate/main, gpu_gate/main, gpu_gate/preflight]
roles:
  gpu_gate:
    gpu_gate_scheduler: {type: raw, default: none}
    gpu_gate_require_probes:
      type: raw
      default: [pcie, memtest]
    gpu_gate_admit_warn: {type: raw, default: true}
    gpu_gate_host: {type: raw, default: localhost}
    gpu_gate_node_name: {type: raw, default: ''}
    gpu_gate_environment:
      type: raw
      default: {}
    gpu_gate_timeout: {type: raw, default: 120s}
    gpu_gate_scontrol: {type: raw, default: scontrol}
    gpu_gate_new_node_reason: {type: raw, default: ''}
    gpu_gate_kubectl: {type: raw, default: kubectl}
    gpu_gate_taint: {type: raw, default: fleetcheck.gpu/held}
    gpu_gate_max_held: {type: raw, default: ''}
    gpu_gate_release: {type: raw, default: true}
    gpu_gate_review:
      type: raw
      default: []
    gpu_gate_reviewed: {type: raw, default: false}
    gpu_gate_reserve_for: {type: raw, default: ''}
  gpu_runtime:
    gpu_runtime_install: {type: bool, default: true}
    gpu_runtime_path: {type: str, default: ''}
    gpu_runtime_wheelhouse: {type: str, default: ''}
    gpu_runtime_cuda: {type: raw, default: auto}
    gpu_runtime_cublas: {type: bool, default: true}
    gpu_runtime_nccl: {type: raw, default: auto}
    gpu_runtime_command: {type: raw, default: false}
  gpu_validate:
    gpu_validate_level: {type: raw, default: standard}
    gpu_validate_probes:
      type: raw
      default: []
    gpu_validate_options:
      type: raw
      default: {}
    gpu_validate_soak_duration: {type: raw, default: 1h}
    gpu_validate_thresholds:
      type: raw
      default: {}
    gpu_validate_model_thresholds:
      type: raw
      default: {}
    gpu_validate_waivers:
      type: raw
      default: []
    gpu_validate_internode: {type: raw, default: false}
    gpu_validate_internode_group: {type: raw, default: null}
    gpu_validate_internode_address: {type: raw, default: null}
    gpu_validate_internode_ports: {type: raw, default: null}
    gpu_validate_rack: {type: raw, default: null}
    gpu_validate_site_checks:
      type: raw
      default: []
    gpu_validate_baseline:
      type: raw
      default: []
    gpu_validate_stagger: {type: raw, default: 0}
    gpu_validate_lock_timeout: {type: raw, default: 30s}
    gpu_validate_reconnect_timeout: {type: raw, default: 120s}
    gpu_validate_expected_gpu_model: {type: raw, default: null}
    gpu_validate_expected_gpu_memory: {type: raw, default: null}
    gpu_validate_expected_part_number: {type: raw, default: null}
    gpu_validate_expected_driver_version: {type: raw, default: null}
    gpu_validate_expected_vbios_version: {type: raw, default: null}
    gpu_validate_expected_inforom_version: {type: raw, default: null}
    gpu_validate_expected_ecc: {type: raw, default: null}
    gpu_validate_expected_power_limit_w: {type: raw, default: null}
    gpu_validate_expected_pcie_gen: {type: raw, default: null}
    gpu_validate_expected_pcie_width: {type: raw, default: null}
    gpu_validate_expected_gpu_count: {type: raw, default: null}
    gpu_validate_max_new_corrected_ecc: {type: raw, default: null}
    gpu_validate_require_kernel_log: {type: raw, default: null}
    gpu_validate_max_host_corrected_per_day: {type: raw, default: null}
    gpu_validate_ignore_ports: {type: raw, default: null}
    gpu_validate_max_port_errors_per_hour: {type: raw, default: null}
    gpu_validate_max_port_flaps_per_day: {type: raw, default: null}
    gpu_validate_baseline_since: {type: raw, default: null}
    gpu_validate_outlier_percent: {type: raw, default: null}
    gpu_validate_outlier_deviations: {type: raw, default: null}
    gpu_validate_outlier_min_gpus: {type: raw, default: null}
    gpu_validate_fail_on_outliers: {type: raw, default: null}
    gpu_validate_drift_min_nodes: {type: raw, default: null}
    gpu_validate_drift_agree_percent: {type: raw, default: null}
    gpu_validate_regression_percent: {type: raw, default: null}
    gpu_validate_repeat_days: {type: raw, default: null}
    gpu_validate_max_corrected_ecc_per_day: {type: raw, default: null}
    gpu_validate_max_new_remapped_rows: {type: raw, default: null}
    gpu_validate_fail_on_repeats: {type: raw, default: null}
    gpu_validate_max_rack_excess_c: {type: raw, default: null}
    gpu_validate_max_remapped_rows: {type: raw, default: null}
    gpu_validate_max_retired_pages: {type: raw, default: null}
    gpu_validate_min_temperature_margin_c: {type: raw, default: null}
    gpu_validate_min_power_limit_percent: {type: raw, default: null}
    gpu_validate_expected_nvlinks: {type: raw, default: null}
    gpu_validate_max_nvlink_errors: {type: raw, default: null}
    gpu_validate_max_unclaimed_memory_mib: {type: raw, default: null}
    gpu_validate_expected_cpu_count: {type: raw, default: null}
    gpu_validate_expected_host_memory: {type: raw, default: null}
    gpu_validate_expected_bios_version: {type: raw, default: null}
    gpu_validate_max_cpu_throttles_per_day: {type: raw, default: null}
    gpu_validate_min_free_space_percent: {type: raw, default: null}
    gpu_validate_expected_ports: {type: raw, default: null}
    gpu_validate_expected_port_rate_gbit: {type: raw, default: null}
    gpu_validate_expected_port_firmware: {type: raw, default: null}
    gpu_validate_min_h2d_gbs: {type: raw, default: null}
    gpu_validate_min_d2h_gbs: {type: raw, default: null}
    gpu_validate_pcie_warn_percent: {type: raw, default: null}
    gpu_validate_pcie_fail_percent: {type: raw, default: null}
    gpu_validate_pcie_concurrent_warn_percent: {type: raw, default: null}
    gpu_validate_pcie_errors_warn_per_min: {type: raw, default: null}
    gpu_validate_pcie_errors_fail_per_min: {type: raw, default: null}
    gpu_validate_max_pcie_uncorrectable: {type: raw, default: null}
    gpu_validate_memory_bandwidth_warn_percent: {type: raw, default: null}
    gpu_validate_memory_bandwidth_fail_percent: {type: raw, default: null}
    gpu_validate_min_memtest_size_percent: {type: raw, default: null}
    gpu_validate_min_memtest_coverage_percent: {type: raw, default: null}
    gpu_validate_slow_sm_warn_percent: {type: raw, default: null}
    gpu_validate_slow_sm_fail_percent: {type: raw, default: null}
    gpu_validate_min_p2p_gbs: {type: raw, default: null}
    gpu_validate_p2p_warn_percent: {type: raw, default: null}
    gpu_validate_p2p_fail_percent: {type: raw, default: null}
    gpu_validate_p2p_like_warn_percent: {type: raw, default: null}
    gpu_validate_p2p_like_fail_percent: {type: raw, default: null}
    gpu_validate_nvlink_errors_fail_per_s: {type: raw, default: null}
    gpu_validate_min_all_reduce_gbs: {type: raw, default: null}
    gpu_validate_nccl_warn_percent: {type: raw, default: null}
    gpu_validate_nccl_fail_percent: {type: raw, default: null}
    gpu_validate_loopback_warn_percent: {type: raw, default: null}
    gpu_validate_loopback_fail_percent: {type: raw, default: null}
    gpu_validate_loopback_peer_percent: {type: raw, default: null}
    gpu_validate_max_slowdown_percent: {type: raw, default: null}
    gpu_validate_sm_clock_warn_percent: {type: raw, default: null}
    gpu_validate_sm_clock_fail_percent: {type: raw, default: null}
    gpu_validate_min_fp16_tflops: {type: raw, default: null}
    gpu_validate_min_bf16_tflops: {type: raw, default: null}
    gpu_validate_min_tf32_tflops: {type: raw, default: null}
    gpu_validate_min_fp8_tflops: {type: raw, default: null}
    gpu_validate_min_fp32_tflops: {type: raw, default: null}
    gpu_validate_min_fp64_tflops: {type: raw, default: null}
    gpu_validate_internode_warn_percent: {type: raw, default: null}
    gpu_validate_internode_fail_percent: {type: raw, default: null}
    gpu_validate_internode_peer_percent: {type: raw, default: null}
    gpu_validate_internode_group_percent: {type: raw, default: null}
playbook_variables: [gpu_evidence_bug_report, gpu_evidence_max_size, gpu_evidence_replace, gpu_evidence_timeout,
  gpu_facts_inventory, gpu_fail_hosts, gpu_history_of, gpu_history_rebuild, gpu_hosts, gpu_patrol_every, gpu_patrol_max_nodes,
  gpu_report_dir, gpu_report_from, gpu_report_keep, gpu_report_label, gpu_report_templates, gpu_validate_batch_size,
  gpu_wheelhouse_arch, gpu_wheelhouse_cuda, gpu_wheelhouse_nccl, gpu_wheelhouse_path, gpu_wheelhouse_python]
checks: {c2c.down: can be waived, compute.coverage: cannot be waived, compute.no_twin: can be waived, compute.not_judged: can
    be waived, compute.self_check: cannot be waived, compute.slow_sm: can be waived, compute.undecided: can be waived,
  compute.unlike_twins: can be waived, compute.wrong_everywhere: can be waived, compute.wrong_sm: can be waived,
  config.expected: can be waived, coverage.deferred: cannot be waived, coverage.nothing: cannot be waived, coverage.overdue: can
    be waived, coverage.untested: cannot be waived, driver.mismatch: cannot be waived, driver.not_loaded: cannot
    be waived, driver.too_old: cannot be waived, ecc.fault: cannot be waived, ecc.mode: can be waived, ecc.new_corrected: can
    be waived, ecc.new_uncorrectable: can be waived, ecc.uncorrectable: can be waived, fabric.failed: can be waived,
  fabric.no_manager: can be waived, fabric.not_ready: cannot be waived, fabric.unhealthy: can be waived, fleet.drift: can
    be waived, fleet.hot_rack: can be waived, fleet.outlier: can be waived, fleet.regression: can be waived, gpu.busy: cannot
    be waived, gpu.count: can be waived, gpu.fault: cannot be waived, gpu.hidden: cannot be waived, gpu.hung: cannot
    be waived, gpu.inforom: can be waived, gpu.lost: cannot be waived, gpu.missing: cannot be waived, gpu.needs_recovery: can
    be waived, gpu.no_memory: cannot be waived, gpu.none: cannot be waived, gpu.power_limit: can be waived, gpu.reserved: can
    be waived, gpu.slowdown: can be waived, gpu.temperature: can be waived, gpu.unanswered: can be waived, gpu.unlicensed: can
    be waived, gpu.unusable: can be waived, history.gone: can be waived, history.growth: can be waived, history.repeat: can
    be waived, history.standing: can be waived, history.swapped: can be waived, host.acs: can be waived, host.bios: can
    be waived, host.cpu_governor: can be waived, host.cpu_throttling: can be waived, host.cpus: can be waived, host.disk_errors: can
    be waived, host.fabric_manager: can be waived, host.file_system: can be waived, host.iommu: can be waived, host.locked_memory: can
    be waived, host.machine_check: can be waived, host.memory: can be waived, host.memory_errors: can be waived,
  host.shm: can be waived, host.task_failed: cannot be waived, host.unreachable: cannot be waived, input.invalid: cannot
    be waived, internode.bandwidth: can be waived, internode.group: can be waived, internode.no_path: can be waived,
  internode.not_judged: can be waived, internode.path: can be waived, internode.self_check: cannot be waived, internode.set_aside: can
    be waived, internode.transport: can be waived, internode.undecided: can be waived, internode.unfinished: can
    be waived, internode.unreachable: cannot be waived, internode.untested: cannot be waived, internode.wrong_results: can
    be waived, kernel_log.driver: can be waived, kernel_log.pcie: can be waived, kernel_log.unreadable: can be waived,
  memory.remap_failed: can be waived, memory.remap_pending: can be waived, memory.remaps_unread: can be waived,
  memory.unclaimed: can be waived, memory.worn: can be waived, memtest.bandwidth: can be waived, memtest.cached: can
    be waived, memtest.coverage: cannot be waived, memtest.cpu_only: cannot be waived, memtest.errors: can be waived,
  memtest.held_by_host: can be waived, memtest.self_check: cannot be waived, nccl.bandwidth: can be waived, nccl.loopback: can
    be waived, nccl.not_judged: can be waived, nccl.not_reached: can be waived, nccl.self_check: cannot be waived,
  nccl.transport: can be waived, nccl.unconfirmed: can be waived, nccl.uncounted: can be waived, nccl.unfinished: can
    be waived, nccl.wrong_results: can be waived, node.locked: cannot be waived, nvlink.down: can be waived, nvlink.errors: can
    be waived, opencl.no_device: cannot be waived, p2p.bandwidth: can be waived, p2p.corruption: cannot be waived,
  p2p.fault: cannot be waived, p2p.hung: cannot be waived, p2p.interrupted: can be waived, p2p.no_access: can be
    waived, p2p.no_data: cannot be waived, p2p.no_peer: can be waived, p2p.not_judged: can be waived, p2p.nvlink_errors: can
    be waived, p2p.pcie_errors: can be waived, p2p.self_check: cannot be waived, p2p.unfinished: cannot be waived,
  pcie.bandwidth: can be waived, pcie.correctable: can be waived, pcie.corruption: can be waived, pcie.generation: can
    be waived, pcie.not_applicable: can be waived, pcie.not_judged: can be waived, pcie.starved: can be waived,
  pcie.uncorrectable: can be waived, pcie.width: can be waived, port.bond: can be waived, port.count: can be waived,
  port.down: can be waived, port.errors: can be waived, port.firmware: can be waived, port.flaps: can be waived,
  port.no_subnet_manager: can be waived, port.pcie: can be waived, port.rate: can be waived, port.saturated: can
    be waived, port.unresponsive: cannot be waived, port.unused: can be waived, probe.skipped: can be waived, run.incomplete: cannot
    be waived, run.unknown_part: cannot be waived, runtime.library: cannot be waived, runtime.nccl: cannot be waived,
  runtime.no_nccl: cannot be waived, runtime.setup: cannot be waived, stress.clock: can be waived, stress.hot_memory: can
    be waived, stress.hot_sm: can be waived, stress.no_clock: can be waived, stress.no_floor: can be waived, stress.no_work: cannot
    be waived, stress.not_judged: can be waived, stress.overheated: can be waived, stress.rate: can be waived, stress.self_check: cannot
    be waived, stress.slowdown: can be waived, stress.wrong_results: can be waived, uvm.accounting: can be waived,
  uvm.broken: can be waived, uvm.event_times: can be waived, uvm.not_traced: can be waived, uvm.privileges: can
    be waived, uvm.silent: can be waived, uvm.tracing: can be waived, uvm.unsupported: can be waived, worker.crashed: cannot
    be waived, xid.before_boot: can be waived, xid.fatal: can be waived, xid.recovered: can be waived, xid.same_tpc: can
    be waived, xid.switch: can be waived, xid.warning: can be waived}
thresholds: {expected_gpu_model: unset, expected_gpu_memory: unset, expected_part_number: unset, expected_driver_version: unset,
  expected_vbios_version: unset, expected_inforom_version: unset, expected_ecc: unset, expected_power_limit_w: unset,
  expected_pcie_gen: unset, expected_pcie_width: unset, expected_gpu_count: unset, max_new_corrected_ecc: 100, require_kernel_log: false,
  max_host_corrected_per_day: 100, ignore_ports: unset, max_port_errors_per_hour: 120, max_port_flaps_per_day: 4,
  baseline_since: unset, outlier_percent: 5, outlier_deviations: 3.5, outlier_min_gpus: 8, fail_on_outliers: false,
  drift_min_nodes: 5, drift_agree_percent: 75, regression_percent: 5, repeat_days: 90, max_corrected_ecc_per_day: 10000,
  max_new_remapped_rows: 8, fail_on_repeats: false, max_rack_excess_c: 8, max_remapped_rows: 511, max_retired_pages: 62,
  min_temperature_margin_c: 5, min_power_limit_percent: 100, expected_nvlinks: unset, max_nvlink_errors: 100, max_unclaimed_memory_mib: 1024,
  expected_cpu_count: unset, expected_host_memory: unset, expected_bios_version: unset, max_cpu_throttles_per_day: 1000,
  min_free_space_percent: 5, expected_ports: unset, expected_port_rate_gbit: unset, expected_port_firmware: unset,
  min_h2d_gbs: unset, min_d2h_gbs: unset, pcie_warn_percent: 60, pcie_fail_percent: 50, pcie_concurrent_warn_percent: 50,
  pcie_errors_warn_per_min: unset, pcie_errors_fail_per_min: 80, max_pcie_uncorrectable: 0, memory_bandwidth_warn_percent: 60,
  memory_bandwidth_fail_percent: 40, min_memtest_size_percent: 90, min_memtest_coverage_percent: 80, slow_sm_warn_percent: 15,
  slow_sm_fail_percent: 75, min_p2p_gbs: unset, p2p_warn_percent: 60, p2p_fail_percent: 35, p2p_like_warn_percent: 80,
  p2p_like_fail_percent: 55, nvlink_errors_fail_per_s: 100, min_all_reduce_gbs: unset, nccl_warn_percent: 45, nccl_fail_percent: 25,
  loopback_warn_percent: 30, loopback_fail_percent: 10, loopback_peer_percent: 80, max_slowdown_percent: 5, sm_clock_warn_percent: 65,
  sm_clock_fail_percent: 55, min_fp16_tflops: unset, min_bf16_tflops: unset, min_tf32_tflops: unset, min_fp8_tflops: unset,
  min_fp32_tflops: unset, min_fp64_tflops: unset, internode_warn_percent: 40, internode_fail_percent: 15, internode_peer_percent: 85,
  internode_group_percent: 50}
levels:
  passive:
    health: {xid_lookback_s: 86400.0}
    host:
      xid_lookback_s: 86400.0
      file_systems: null
      site_checks: []
    network: {}
  quick:
    health: {xid_lookback_s: 86400.0}
    host:
      xid_lookback_s: 86400.0
      file_systems: null
      site_checks: []
    network: {}
    uvm: {size_bytes: 4194304}
    pcie: {size_bytes: 134217728, window_ms: 1000, interval_ms: 100, memory_mode: pinned, beside_jobs: false}
    memtest:
      size_bytes: null
      size_percent: null
      tests: [own_address, solid, random_data]
      iterations: 1
      duration_s: null
      fade_time_s: 60.0
      hot: false
      backend: auto
      platform: null
      device: null
      allow_cpu: false
      inject: []
      drill: false
    compute:
      rounds: 40
      units: [integer, fp16, fp32, fp64, special, tensor_fp16, tensor_bf16, tensor_tf32, tensor_fp64, tensor_int8,
        tensor_e4m3, tensor_e5m2, shuffle, atomic, registers, shared_memory]
      inject: []
      drill: false
    p2p: {size_bytes: 536870912, copies: 3}
  soak:
    health: {xid_lookback_s: 86400.0}
    host:
      xid_lookback_s: 86400.0
      file_systems: null
      site_checks: []
    network: {}
    uvm: {size_bytes: 4194304}
    pcie: {size_bytes: 134217728, window_ms: 1000, interval_ms: 100, memory_mode: pinned, beside_jobs: false}
    memtest:
      size_bytes: null
      size_percent: null
      tests: [own_address, solid, random_data, moving_inversions_ones_zeros, moving_inversions_random, walking_8,
        walking_zeros_8, walking_ones_8, walking_zeros_32, walking_ones_32, random_blocks, modulo_20, logic_1, logic_4,
        logic_local_1, logic_local_4, block_move, random_access]
      iterations: null
      duration_s: 1800.0
      fade_time_s: 60.0
      hot: true
      backend: auto
      platform: null
      device: null
      allow_cpu: false
      inject: []
      drill: false
    compute:
      rounds: 4000
      units: [integer, fp16, fp32, fp64, special, tensor_fp16, tensor_bf16, tensor_tf32, tensor_fp64, tensor_int8,
        tensor_e4m3, tensor_e5m2, shuffle, atomic, registers, shared_memory]
      inject: []
      drill: false
    p2p: {size_bytes: 536870912, copies: 200}
    nccl:
      size_bytes: 1073741824
      repeats: 50
      step_timeout_s: 60.0
      nccl_library: null
      nccl_environment: {}
      loopback: true
    stress:
      duration_s: 1800.0
      precisions: [fp16, bf16, tf32, fp8, fp32, fp64]
      rest_s: 90.0
      rest_every_s: 300.0
  standard:
    health: {xid_lookback_s: 86400.0}
    host:
      xid_lookback_s: 86400.0
      file_systems: null
      site_checks: []
    network: {}
    uvm: {size_bytes: 4194304}
    pcie: {size_bytes: 134217728, window_ms: 1000, interval_ms: 100, memory_mode: pinned, beside_jobs: false}
    memtest:
      size_bytes: null
      size_percent: null
      tests: [own_address, solid, random_data, moving_inversions_ones_zeros, moving_inversions_random, walking_8,
        walking_zeros_8, walking_ones_8, walking_zeros_32, walking_ones_32, random_blocks, modulo_20, logic_1, logic_4,
        logic_local_1, logic_local_4, block_move, random_access]
      iterations: 1
      duration_s: null
      fade_time_s: 60.0
      hot: true
      backend: auto
      platform: null
      device: null
      allow_cpu: false
      inject: []
      drill: false
    compute:
      rounds: 40
      units: [integer, fp16, fp32, fp64, special, tensor_fp16, tensor_bf16, tensor_tf32, tensor_fp64, tensor_int8,
        tensor_e4m3, tensor_e5m2, shuffle, atomic, registers, shared_memory]
      inject: []
      drill: false
    p2p: {size_bytes: 536870912, copies: 15}
    nccl:
      size_bytes: 1073741824
      repeats: 10
      step_timeout_s: 60.0
      nccl_library: null
      nccl_environment: {}
      loopback: true
    stress:
      duration_s: 53.0
      precisions: [fp16, bf16, tf32, fp8, fp32, fp64]
      rest_s: null
      rest_every_s: null
  unset:
    health: {xid_lookback_s: 86400.0}
    host:
      xid_lookback_s: 86400.0
      file_systems: null
      site_checks: []
    network: {}
    uvm: {size_bytes: 4194304}
    pcie: {size_bytes: 134217728, window_ms: 1000, interval_ms: 100, memory_mode: pinned, beside_jobs: false}
    memtest:
      size_bytes: null
      size_percent: null
      tests: [own_address, solid, random_data, moving_inversions_ones_zeros, moving_inversions_random, walking_8,
        walking_zeros_8, walking_ones_8, walking_zeros_32, walking_ones_32, random_blocks, modulo_20, logic_1, logic_4,
        logic_local_1, logic_local_4, block_move, random_access]
      iterations: 1
      duration_s: null
      fade_time_s: 60.0
      hot: true
      backend: auto
      platform: null
      device: null
      allow_cpu: false
      inject: []
      drill: false
    compute:
      rounds: 40
      units: [integer, fp16, fp32, fp64, special, tensor_fp16, tensor_bf16, tensor_tf32, tensor_fp64, tensor_int8,
        tensor_e4m3, tensor_e5m2, shuffle, atomic, registers, shared_memory]
      inject: []
      drill: false
    p2p: {size_bytes: 536870912, copies: 15}
    nccl:
      size_bytes: 1073741824
      repeats: 10
      step_timeout_s: 60.0
      nccl_library: null
      nccl_environment: {}
      loopback: true
    stress:
      duration_s: 53.0
      precisions: [fp16, bf16, tf32, fp8, fp32, fp64]
      rest_s: null
      rest_every_s: null
records:
  gpu_info:
    .: [confidential_computing, count, cuda_version, driver_version, gpus, kernel, kernel_module_version, machine,
      model, nvml_version, pci_count, problem, product, reserved, schema]
    gpus[]: [architecture, c2c, compute_capability, compute_mode, default_power_limit_w, ecc_enabled, enforced_power_limit_w,
      gpu_max_pcie_gen, index, inforom_version, max_pcie_gen, max_pcie_width, memory_total_bytes, mig_enabled, module_id,
      name, nominal_bandwidth_gbs, numa_node, part_number, pci_address, persistence_mode, power_limit_w, problem,
      serial, slot, uuid, vbios_version, virtualization]
    gpus[].problem: [check, message]
    problem: [check, message]
  gpu_health:
    .: [duration_s, findings, gpus, model_thresholds, node, parameters, probe, schema, started_at, status, thresholds]
    findings[]: [action, check, gpu, limit, measured, message, status, subject]
    findings[].subject: [id, kind]
    gpus[]: [accepts_work, architecture, c2c, c2c_links_down, clock_events, compute_mode, default_power_limit_w,
      ecc, ecc_enabled, enforced_power_limit_w, fabric, failed_calls, index, inforom_valid, inforom_version, licensed,
      max_memory_temperature_c, memory_temperature_c, memory_total_bytes, memory_used_bytes, mig_enabled, mig_instances,
      name, nvlink, part_number, pci_address, persistence_mode, power_limit_w, power_source, power_w, problem, processes,
      recovery_action, skipped, slowdown_margin_c, status, temperature_c, tested, uuid, vbios_version, virtualization]
    gpus[].ecc: [corrected, corrected_rows, enabled, enabled_after_reboot, enabled_by_default, lifetime_corrected,
      lifetime_uncorrected, remap_failed, remap_pending, repair_pending, retired_pages, retirement_pending, sram_threshold_exceeded,
      uncorrected, uncorrected_rows, unrepairable]
    gpus[].fabric: [health_mask, health_summary, state, status]
    gpus[].nvlink: [crc_errors, down, effective_ber, failed_recoveries, integrity_errors, receive_errors, recoveries,
      replays, symbol_ber, to_switch, up]
    gpus[].problem: [check, message]
    gpus[].processes[]: [kind, memory_bytes, name, pid]
    node: [confidential_computing, cuda_version, driver_version, fabric_manager_running, gpu_count, kernel_log,
      model, nvswitch_count, pci_count, problem, reserved, skipped, unselected]
    node.kernel_log: [events, exception_sites, gap, host_events, notices, other_switch_events, source, switch_events,
      unreadable]
    node.kernel_log.events[]: [before_boot, before_reload, caused_by, code, count, fatal, first_seen, last_seen,
      message, pci_address, recovery_action, registers]
    node.kernel_log.switch_events[]: [before_boot, before_reload, caused_by, code, count, fatal, first_seen, last_seen,
      message, pci_address, recovery_action, registers]
    node.problem: [check, message]
    parameters: [xid_lookback_s]
  gpu_pcie:
    .: [duration_s, findings, gpus, model_thresholds, node, parameters, probe, schema, started_at, status, thresholds]
    findings[]: [action, check, gpu, limit, measured, message, status, subject]
    findings[].subject: [id, kind]
    gpus[]: [aspm, aspm_policy, bidirectional_d2h_gbs, bidirectional_gbs, bidirectional_h2d_gbs, bounds, bus_combined_gbs,
      bus_rx_gbs, bus_tx_gbs, c2c, clocks_after, clocks_before, concurrent_d2h_gbs, concurrent_h2d_gbs, corrupt_bytes,
      counter_totals, counters, d2h_bulk_us, d2h_efficiency_percent, d2h_first_gbs, d2h_gbs, d2h_latency_us, d2h_spread_percent,
      ecc, expected_rate_gbs, fair_share_gbs, gpus_on_uplink, h2d_bulk_us, h2d_efficiency_percent, h2d_first_gbs,
      h2d_gbs, h2d_latency_us, h2d_spread_percent, hops, index, iommu_mode, line_rate_gbs, max_pcie_gen, max_pcie_width,
      mps_bytes, mrrs_bytes, name, numa_bound, numa_node, path_hidden, pci_address, persistence_mode, power_w, problem,
      series, shared, skipped, slowest_hop, state, status, temperature_c, tested, transport, uuid, watched_s]
    gpus[].bounds: [d2h_gbs, h2d_gbs]
    gpus[].bounds.d2h_gbs: [fail, nominal, warn]
    gpus[].bounds.h2d_gbs: [fail, nominal, warn]
    gpus[].clocks_after: [graphics_mhz, memory_mhz, pstate, sm_mhz]
    gpus[].clocks_before: [graphics_mhz, memory_mhz, pstate, sm_mhz]
    gpus[].counter_totals: [aer_correctable, aer_fatal, aer_nonfatal, correctable, fatal, nonfatal, replays]
    gpus[].counters: [bad_dllps, bad_tlps, correctable, fatal, lane_errors, lcrc_errors, naks_received, naks_sent,
      nonfatal, receiver_errors, recoveries, replay_rollovers, replays, unsupported_requests]
    gpus[].ecc: [corrected, corrected_rows, new_corrected, new_corrected_rows, new_uncorrected, new_uncorrected_rows,
      remap_failed, remap_pending, uncorrected, uncorrected_rows]
    gpus[].hops[]: [aer, capable_gen, capable_width, config, downstream, gen, gen_after, gen_before, upstream, width,
      width_after, width_before]
    gpus[].hops[].aer: [by_name, correctable, fatal, nonfatal]
    gpus[].hops[].config: [ADDRESS]
    gpus[].hops[].config.ADDRESS: [acs_redirect, aspm, mps_bytes, mrrs_bytes, unknown_because]
    gpus[].power_w: [before, change, end, mean, peak]
    gpus[].problem: [check, message]
    gpus[].series: [power_w, rx_gbs, temperature_c, time_s, tx_gbs]
    gpus[].temperature_c: [before, change, end, mean, peak]
    node: [confidential_computing, cuda_version, driver_version, gpu_count, kernel_log, model, problem, skipped,
      unselected]
    node.kernel_log: [events, exception_sites, gap, host_events, notices, other_switch_events, source, switch_events,
      unreadable]
    parameters: [beside_jobs, interval_ms, memory_mode, size_bytes, window_ms]
  gpu_uvm:
    .: [duration_s, findings, gpus, model_thresholds, node, parameters, probe, schema, started_at, status, thresholds]
    findings[]: [action, check, gpu, limit, measured, message, status, subject]
    findings[].subject: [id, kind]
    gpus[]: [attributes, compute_capability, cpu_faults, cupti_absent_because, cupti_expected, d2h_bytes, data_intact,
      demand_d2h_gbs, demand_h2d_gbs, diagnosis, dropped_records, ecc, gpu_faults, h2d_bytes, index, name, pci_address,
      platform, prefetch_h2d_gbs, problem, records, shared, skipped, status, steps, tested, touched_bytes, traced,
      uuid]
    gpus[].attributes: [concurrent_managed_access, direct_access_from_host, integrated, managed_memory, pageable_memory_access,
      uses_host_page_tables]
    gpus[].ecc: [corrected, corrected_rows, new_corrected, new_corrected_rows, new_uncorrected, new_uncorrected_rows,
      remap_failed, remap_pending, uncorrected, uncorrected_rows]
    gpus[].problem: [check, message]
    gpus[].steps[]: [api, code, error, name]
    node: [confidential_computing, cuda_version, driver_version, gpu_count, kernel_log, model, problem, skipped,
      unselected]
    node.kernel_log: [events, exception_sites, gap, host_events, notices, other_switch_events, source, switch_events,
      unreadable]
    parameters: [size_bytes]
  gpu_memtest:
    .: [duration_s, findings, gpus, model_thresholds, node, parameters, probe, schema, started_at, status, thresholds]
    findings[]: [action, check, gpu, limit, measured, message, status, subject]
    findings[].subject: [id, kind]
    gpus[]: [asked_bytes, backend, bandwidth_gbs, bit_errors, bit_histogram, bounds, cache_bytes, device_type, ecc,
      errors, failed_iterations, index, iterations, lends_memory_to_host, name, nominal_bandwidth_gbs, pci_address,
      problem, self_check, shared, shares_host_memory, skipped, status, test_time_s, tested, tested_bytes, tests,
      total_bytes, uuid, word_errors]
    gpus[].ecc: [corrected, corrected_rows, new_corrected, new_corrected_rows, new_uncorrected, new_uncorrected_rows,
      remap_failed, remap_pending, uncorrected, uncorrected_rows]
    gpus[].errors[]: [actual, expected, offset, test]
    gpus[].problem: [check, message]
    gpus[].tests[]: [bandwidth_gbs, bit_errors, duration_s, failed_iterations, name]
    node: [confidential_computing, cuda_version, driver_version, gpu_count, kernel_log, model, opencl_devices, problem,
      skipped, unselected]
    node.kernel_log: [events, exception_sites, gap, host_events, notices, other_switch_events, source, switch_events,
      unreadable]
    parameters: [allow_cpu, backend, device, drill, duration_s, fade_time_s, hot, inject, iterations, platform,
      seed, size_bytes, size_percent, tests]
    parameters.inject[]: [bit, offset]
  gpu_stress:
    .: [duration_s, findings, gpus, model_thresholds, node, parameters, probe, schema, started_at, status, thresholds]
    findings[]: [action, check, gpu, limit, measured, message, status, subject]
    findings[].subject: [id, kind]
    gpus[]: [bf16_tflops, bounds, compute_capability, ecc, fp16_tflops, fp32_tflops, fp64_tflops, fp8_tflops, hot_memory,
      hot_vote, index, least_margin_c, max_sm_mhz, memory_temperature_c, name, overheated, pci_address, power_limit_w,
      power_w, precisions, problem, rests, series, shared, skipped, sm_count, sm_mhz, status, temperature_c, tested,
      tf32_tflops, throttled_percent, uuid]
    gpus[].bounds: [sustained_sm_mhz]
    gpus[].bounds.sustained_sm_mhz: [fail, nominal, warn]
    gpus[].ecc: [corrected, corrected_rows, new_corrected, new_corrected_rows, new_uncorrected, new_uncorrected_rows,
      remap_failed, remap_pending, uncorrected, uncorrected_rows]
    gpus[].hot_memory: [bit_errors, first_error, passes, self_check, tested_bytes]
    gpus[].hot_memory.first_error: [actual, expected, offset]
    gpus[].hot_vote: [digests, gpu_time_s, rounds, rounds_without_majority, seed, slow_sms, sm_count, sms_reached,
      units, unlike_the_host_in, unnoticed_in, wrong_sm_count, wrong_sms]
    gpus[].memory_temperature_c: [before, change, end, mean, peak]
    gpus[].power_w: [before, change, end, mean, peak]
    gpus[].precisions: [bf16, fp16, fp32, fp64, fp8, tf32]
    gpus[].precisions.bf16: [duration_s, input_sets, matrix_depth, matrix_order, products, self_check, sm_mhz, tflops,
      wrong_in_reference, wrong_words]
    gpus[].precisions.fp16: [duration_s, input_sets, matrix_depth, matrix_order, products, self_check, sm_mhz, tflops,
      wrong_in_reference, wrong_words]
    gpus[].precisions.fp32: [duration_s, input_sets, matrix_depth, matrix_order, products, self_check, sm_mhz, tflops,
      wrong_in_reference, wrong_words]
    gpus[].precisions.fp64: [duration_s, input_sets, matrix_depth, matrix_order, products, self_check, sm_mhz, tflops,
      wrong_in_reference, wrong_words]
    gpus[].precisions.fp8: [duration_s, input_sets, matrix_depth, matrix_order, products, self_check, sm_mhz, tflops,
      wrong_in_reference, wrong_words]
    gpus[].precisions.tf32: [duration_s, input_sets, matrix_depth, matrix_order, products, self_check, sm_mhz, tflops,
      wrong_in_reference, wrong_words]
    gpus[].problem: [check, message]
    gpus[].series: [memory_mhz, memory_temperature_c, power_w, sm_mhz, temperature_c, time_s]
    gpus[].sm_mhz: [before, change, end, mean, peak]
    gpus[].temperature_c: [before, change, end, mean, peak]
    gpus[].throttled_percent: [application_clocks, display_clocks, hardware_slowdown, hardware_thermal, idle, power_brake,
      power_cap, software_thermal, sync_boost]
    node: [confidential_computing, cuda_version, driver_version, gpu_count, kernel_log, model, problem, skipped,
      unselected]
    node.kernel_log: [events, exception_sites, gap, host_events, notices, other_switch_events, source, switch_events,
      unreadable]
    parameters: [duration_s, precisions, rest_every_s, rest_s, seed]
opencl_devices:
  .: [device, name, pci_address, platform, platform_name, total_bytes, type]
onboarding:
  facts: [gpu_compute, gpu_health, gpu_host, gpu_info, gpu_memtest, gpu_network, gpu_p2p, gpu_pcie, gpu_uvm, gpu_verdict]
  gpu_verdict: [at, run, status]
  gpu_validate_result:
    .: [findings, msg, status, tested]
    findings[]: [action, check, gpu, limit, measured, message, probe, status, subject, waived]
    findings[].subject: [id, kind]
    findings[].waived: [expires, reason]
  gpu_gate_result:
    admitted: false
    status: fail
    reason: true
    node: bad
    changes: []
  groups:
    gpu_admitted: [good]
    gpu_held: [bad]
  stats:
    gpu_admitted: [good]
    gpu_deferred: []
    gpu_held: [bad]
    gpu_held_reasons: [bad]
  files: [acceptance.html, gate.json, gpus.csv, groups.csv, inventory.yml, junit.xml, links.csv, metrics.prom, pairs.csv,
    ports.csv, report.html, report.json, report.txt, results.jsonl, retest.txt, tickets]
  label: Rack 12
  run: [check_mode, drill, ended_at, id, label, notes, origins, partial, release, sha256, sources, started_at, unknown]
  inventory.yml: [gpu_model_nvidia_h100_80gb_hbm3, gpu_saved_info, gpu_saved_status, gpu_verdict_error, gpu_verdict_fail,
    gpu_verdict_pass, gpu_verdict_warn]
callbacks:
  report:
    verdicts: {a: pass}
setup:
  gpu_runtime_result.runtime: [python, path, cuda, packages]
facts_inventory:
  gpu-reports/inventory.yml: [gpu_model_nvidia_h100_80gb_hbm3, gpu_saved_info]
  own.yml: [gpu_model_nvidia_h100_80gb_hbm3, gpu_saved_info]
report_files:
  files: [acceptance.html, gpus.csv, groups.csv, inventory.yml, junit.xml, links.csv, metrics.prom, own.json, pairs.csv,
    ports.csv, report.html, report.json, report.txt, results.jsonl, retest.txt, tickets]
  csv_columns: [host, host_status, status, index, pci_address, uuid, serial, name, driver_version, vbios_version,
    tested, pcie_gen, pcie_width, h2d_gbs, d2h_gbs, bandwidth_gbs, fp16_tflops, fp32_tflops, fp64_tflops, tested_bytes,
    total_bytes, bit_errors, peak_power_w, peak_temperature_c, findings, waived, run, label, ecc_corrected, ecc_uncorrected,
    ecc_lifetime_corrected, ecc_lifetime_uncorrected, remapped_rows_corrected, remapped_rows_uncorrected, retired_pages,
    wrong_sm_count, slowest_sm_percent, p2p_send_gbs, p2p_receive_gbs, bf16_tflops, tf32_tflops, fp8_tflops, sustained_sm_mhz,
    peak_memory_temperature_c]
  prometheus:
    fleetcheck_run_info: [label, run]
    fleetcheck_run_timestamp_seconds: []
    fleetcheck_run_partial: []
    fleetcheck_run_drill: []
    fleetcheck_run_check_mode: []
    fleetcheck_nodes: [status]
    fleetcheck_gpus: [status]
    fleetcheck_node_status: [host, status]
    fleetcheck_node_findings: [check, host, status, waived]
    fleetcheck_gpu_info: [gpu, host, model, serial, status, uuid]
    fleetcheck_gpu_ecc_corrected: [gpu, host]
    fleetcheck_gpu_ecc_uncorrected: [gpu, host]
    fleetcheck_gpu_ecc_lifetime_corrected: [gpu, host]
    fleetcheck_gpu_ecc_lifetime_uncorrected: [gpu, host]
    fleetcheck_gpu_remapped_rows_corrected: [gpu, host]
    fleetcheck_gpu_remapped_rows_uncorrected: [gpu, host]
    fleetcheck_gpu_copy_bytes_per_second: [direction, gpu, host]
    fleetcheck_gpu_pcie_generation: [gpu, host]
    fleetcheck_gpu_pcie_lanes: [gpu, host]
    fleetcheck_gpu_peak_power_watts: [gpu, host]
    fleetcheck_gpu_peak_temperature_celsius: [gpu, host]
    fleetcheck_gpu_memory_bytes_per_second: [gpu, host]
    fleetcheck_gpu_memory_tested_bytes: [gpu, host]
    fleetcheck_gpu_memory_size_bytes: [gpu, host]
    fleetcheck_gpu_memory_errors: [gpu, host]
    fleetcheck_gpu_flops: [gpu, host, precision]
  own_template:
    cause:
      actions: true
      check: pcie.width
      counts: true
      findings: [narrow, pcie.width]
      hosts: [narrow]
      status: fail
      waived: false
    filters: {csv_cell: '"''=a""b"', fold_hosts: 'node[01-03,07]'}
    members_of_report: {fleet: true, gpu_summary: true, hosts: true, run: true, summary: true}
python_api:
  names: [BadInput, run, suites, tests]
  run:
    status: pass
    keys: [duration_s, findings, gpus, model_thresholds, node, parameters, probe, schema, started_at, status, thresholds]
    raises_value_error: true
  tests: [own_address, solid, random_data, moving_inversions_ones_zeros, moving_inversions_random, walking_8, walking_zeros_8,
    walking_ones_8, walking_zeros_32, walking_ones_32, random_blocks, modulo_20, logic_1, logic_4, logic_local_1,
    logic_local_4, block_move, random_access, bit_fade]
  suites:
    quick: [own_address, solid, random_data]
    classic: [moving_inversions_ones_zeros, moving_inversions_random, walking_8, walking_zeros_8, walking_ones_8,
      walking_zeros_32, walking_ones_32, random_blocks, modulo_20, logic_1, logic_4, logic_local_1, logic_local_4]
    full: [own_address, solid, random_data, moving_inversions_ones_zeros, moving_inversions_random, walking_8, walking_zeros_8,
      walking_ones_8, walking_zeros_32, walking_ones_32, random_blocks, modulo_20, logic_1, logic_4, logic_local_1,
      logic_local_4, block_move, random_access]
host_and_link_records:
  gpu_host:
    .: [duration_s, findings, gpus, model_thresholds, node, parameters, probe, schema, started_at, status, thresholds]
    findings[]: [action, check, gpu, limit, measured, message, status, subject]
    findings[].subject: [id, kind]
    node: [acs_redirects, bios_version, board_serial, bounds, chassis_serial, confidential_computing, cores, cpu_frequency_driver,
      cpu_governors, cpu_throttle_count, cpus_offline, cpus_online, cuda_version, driver_version, edac, fabric_manager_version,
      file_systems, gpu_count, gpus_on_bus, iommu_mode, kernel, kernel_command_line, kernel_log, kernel_module_version,
      locked_memory_limit_bytes, machine, memory_bytes, model, name, not_applicable, numa_nodes, nvswitches, problem,
      rdma_nics, shm_bytes, site_checks, skipped, sockets, status, tested, unselected, uptime_s, virtual]
    node.kernel_log: [events, exception_sites, gap, host_events, notices, other_switch_events, source, switch_events,
      unreadable]
    node.site_checks[]: [duration_s, exit_code, name, output, skipped, trouble]
    parameters: [file_systems, site_checks, xid_lookback_s]
    parameters.site_checks[]: [command, name, on_failure, timeout_s]
  gpu_network:
    .: [duration_s, findings, gpus, model_thresholds, node, parameters, ports, probe, schema, started_at, status,
      thresholds]
    node: [boot_id, bounds, cards_without_ports, confidential_computing, cuda_version, driver_version, gpu_count,
      kernel_log, model, name, not_applicable, problem, skipped, status, tested, unselected, uptime_s]
    ports[]: [bond_members_down, carries_jobs, counters, fabric, firmware, guid, id, lid, name, nearest_gpu, netdev,
      pci_address, pcie, physical_state, port_rate_gbit, problem, role, skipped, sm_lid, state, status, tested]
    ports[].counters: [excessive_buffer_overrun_errors, link_downed, link_error_recovery, local_ack_timeout_err,
      local_link_integrity_errors, packet_seq_err, port_rcv_errors, symbol_error]
    ports[].pcie: [capable, device, downstream, gen, width]
    ports[].pcie.capable: [gen, width]
    ports[].pcie.device: [gen, width]
  gpu_compute:
    .: [duration_s, findings, gpus, model_thresholds, node, parameters, probe, schema, started_at, status, thresholds]
    findings[]: [action, check, gpu, limit, measured, message, status, subject]
    findings[].subject: [id, kind]
    gpus[]: [bounds, digests, ecc, gpu_time_s, index, name, pci_address, problem, rounds, rounds_without_majority,
      seed, shared, skipped, slow_sms, sm_count, sms_reached, status, tested, units, unlike_the_host_in, unnoticed_in,
      uuid, wrong_sm_count, wrong_sms]
    gpus[].bounds: [slowest_sm_percent]
    gpus[].bounds.slowest_sm_percent: [fail, nominal, warn]
    gpus[].digests: [integer, special]
    gpus[].ecc: [corrected, corrected_rows, new_corrected, new_corrected_rows, new_uncorrected, new_uncorrected_rows,
      remap_failed, remap_pending, uncorrected, uncorrected_rows]
    gpus[].slow_sms[]: [percent, sm, unit]
    gpus[].wrong_sms[]: [rounds, sm, unit]
    node: [confidential_computing, cuda_version, driver_version, gpu_count, kernel_log, model, problem, skipped,
      unselected]
    node.kernel_log: [events, exception_sites, gap, host_events, notices, other_switch_events, source, switch_events,
      unreadable]
    parameters: [drill, inject, rounds, seed, units]
  gpu_p2p:
    .: [duration_s, findings, gpus, links, model_thresholds, node, parameters, probe, schema, started_at, status,
      thresholds]
    gpus[]: [acs_redirect_at, ecc, index, iommu_mode, name, nvlink_errors, p2p_receive_gbs, p2p_send_gbs, pci_address,
      pcie_counters, pcie_hops, problem, shared, skipped, status, tested, uuid, watched_s]
    gpus[].ecc: [corrected, corrected_rows, new_corrected, new_corrected_rows, new_uncorrected, new_uncorrected_rows,
      remap_failed, remap_pending, uncorrected, uncorrected_rows]
    links[]: [bounds, distance, fault, id, line_rate_gbs, medium, name, nvlinks, p2p_both_ways_gbs, p2p_gbs, p2p_latency_us,
      problem, shared, skipped, status, tested]
    links[].bounds: [p2p_both_ways_gbs, p2p_gbs]
    links[].bounds.p2p_both_ways_gbs: [fail, nominal, warn]
    links[].bounds.p2p_gbs: [fail, nominal, warn]
    node: [confidential_computing, cuda_version, driver_version, gpu_count, kernel_log, model, problem, skipped,
      unselected]
    node.kernel_log: [events, exception_sites, gap, host_events, notices, other_switch_events, source, switch_events,
      unreadable]
    parameters: [copies, size_bytes]
  gpu_nccl:
    .: [duration_s, findings, gpus, groups, model_thresholds, node, parameters, ports, probe, schema, started_at,
      status, thresholds]
    gpus[]: [ecc, index, name, pci_address, problem, shared, skipped, status, tested, uuid]
    gpus[].ecc: [corrected, corrected_rows, new_corrected, new_corrected_rows, new_uncorrected, new_uncorrected_rows,
      remap_failed, remap_pending, uncorrected, uncorrected_rows]
    groups[]: [all_gather_gbs, all_gather_us, all_reduce_gbs, all_reduce_us, all_to_all_gbs, all_to_all_us, bounds,
      fell_back, gpus, id, line_rate_gbs, medium, name, nccl_version, nvls, over_nvlink, pairs, peer_access_settings,
      problem, reduce_scatter_gbs, reduce_scatter_us, self_check, shared, size_bytes, skipped, status, tested, transports,
      trouble, wrong_elements]
    groups[].bounds: [all_gather_gbs, all_reduce_gbs, all_to_all_gbs, reduce_scatter_gbs]
    groups[].bounds.all_gather_gbs: [fail, nominal, warn]
    groups[].bounds.all_reduce_gbs: [fail, nominal, warn]
    groups[].bounds.all_to_all_gbs: [fail, nominal, warn]
    groups[].bounds.reduce_scatter_gbs: [fail, nominal, warn]
    node: [confidential_computing, cuda_version, driver_version, gpu_count, kernel_log, model, problem, skipped,
      unselected]
    node.kernel_log: [events, exception_sites, gap, host_events, notices, other_switch_events, source, switch_events,
      unreadable]
    parameters: [loopback, nccl_environment, nccl_library, repeats, size_bytes, step_timeout_s]
    ports[]: [better_between, bounds, carried_percent, distances, first_loopback_gbs, first_trouble, gpu_direct,
      gpus, id, jointly, loopback_gbs, name, new_errors, ports_in_log, problem, rate_gbit, self_check, shared, skipped,
      status, tested, transports, trouble, watched_s, wrong_elements]
    ports[].bounds: [loopback_gbs]
    ports[].bounds.loopback_gbs: [fail, nominal, warn]
internode_record:
  .: [duration_s, findings, gpus, groups, model_thresholds, node, pairs, parameters, ports, probe, schema, started_at,
    status, thresholds]
  groups[]: [bounds, id, internode_gbs, internode_us, name, nodes, problem, self_check, skipped, status, tested,
    trouble, typical_gbs, void, wrong_elements]
  groups[].bounds: [internode_gbs]
  groups[].bounds.internode_gbs: [fail, nominal, warn]
  node: [address, bounds, confidential_computing, cuda_version, driver_version, ecc, gpu_count, kernel_log, model,
    name, not_applicable, ports_left_out, problem, rack_mates, skipped, status, tested, unselected]
  node.kernel_log: [events, exception_sites, gap, host_events, notices, other_switch_events, source, switch_events,
    unreadable]
  pairs[]: [bounds, far, id, name, over_sockets, partner, partner_rack, problem, reached_here, round, skipped, status,
    tested, trials, unmet, unmet_here, void]
  pairs[].bounds: [together_gbs]
  pairs[].bounds.together_gbs: [fail, nominal, warn]
  pairs[].trials[]: [common_cause, gbs, latency_us, nominal_gbs, partner_elsewhere, port, rail, self_check, transport,
    trouble, typical_gbs, wrong_elements]
  parameters: [address, agenda, group, nccl_environment, nccl_library, ports, rack, repeats, size_bytes, step_timeout_s]
  ports[]: [bounds, id, leads_nowhere, name, new_errors, over_sockets, problem, rail, rail_gbs, skipped, status,
    tested, watched_s]
  ports[].bounds: [rail_gbs]
  ports[].bounds.rail_gbs: [fail, nominal, warn]
report_tables:
  gpus.csv:
    csv_columns: [host, host_status, status, index, pci_address, uuid, serial, name, driver_version, vbios_version,
      tested, pcie_gen, pcie_width, h2d_gbs, d2h_gbs, bandwidth_gbs, fp16_tflops, fp32_tflops, fp64_tflops, tested_bytes,
      total_bytes, bit_errors, peak_power_w, peak_temperature_c, findings, waived, run, label, ecc_corrected, ecc_uncorrected,
      ecc_lifetime_corrected, ecc_lifetime_uncorrected, remapped_rows_corrected, remapped_rows_uncorrected, retired_pages,
      wrong_sm_count, slowest_sm_percent, p2p_send_gbs, p2p_receive_gbs, bf16_tflops, tf32_tflops, fp8_tflops, sustained_sm_mhz,
      peak_memory_temperature_c]
  groups.csv:
    csv_columns: [host, host_status, status, id, name, tested, findings, waived, run, label, all_reduce_gbs, all_gather_gbs,
      reduce_scatter_gbs, all_to_all_gbs, all_reduce_us, all_gather_us, reduce_scatter_us, all_to_all_us, internode_gbs,
      internode_us]
  links.csv:
    csv_columns: [host, host_status, status, id, name, tested, findings, waived, run, label, p2p_gbs, p2p_both_ways_gbs,
      p2p_latency_us, medium, nvlinks, distance, line_rate_gbs, source, target]
  pairs.csv:
    csv_columns: [host, host_status, status, id, name, tested, findings, waived, run, label, together_gbs, partner,
      round]
  ports.csv:
    csv_columns: [host, host_status, status, id, name, tested, findings, waived, run, label, port_rate_gbit, port_pcie_gbs,
      port_flaps, port_bit_errors, loopback_gbs, rail_gbs, fabric, role, state, physical_state, firmware, guid,
      netdev, pci_address, nearest_gpu, carried_percent, rail]
  prometheus:
    fleetcheck_run_info: [label, run]
    fleetcheck_run_timestamp_seconds: []
    fleetcheck_run_partial: []
    fleetcheck_run_drill: []
    fleetcheck_run_check_mode: []
    fleetcheck_nodes: [status]
    fleetcheck_gpus: [status]
    fleetcheck_node_status: [host, status]
    fleetcheck_node_findings: [check, host, status, waived]
    fleetcheck_gpu_info: [gpu, host, model, serial, status, uuid]
    fleetcheck_gpu_ecc_corrected: [gpu, host]
    fleetcheck_gpu_ecc_uncorrected: [gpu, host]
    fleetcheck_gpu_ecc_lifetime_corrected: [gpu, host]
    fleetcheck_gpu_ecc_lifetime_uncorrected: [gpu, host]
    fleetcheck_gpu_remapped_rows_corrected: [gpu, host]
    fleetcheck_gpu_remapped_rows_uncorrected: [gpu, host]
    fleetcheck_port_rate_bytes_per_second: [host, port]
    fleetcheck_port_pcie_bytes_per_second: [host, port]
    fleetcheck_port_flaps: [host, port]
    fleetcheck_port_bit_errors: [host, port]
    fleetcheck_gpu_copy_bytes_per_second: [direction, gpu, host]
    fleetcheck_gpu_pcie_generation: [gpu, host]
    fleetcheck_gpu_pcie_lanes: [gpu, host]
    fleetcheck_gpu_peak_power_watts: [gpu, host]
    fleetcheck_gpu_peak_temperature_celsius: [gpu, host]
    fleetcheck_gpu_memory_bytes_per_second: [gpu, host]
    fleetcheck_gpu_memory_tested_bytes: [gpu, host]
    fleetcheck_gpu_memory_size_bytes: [gpu, host]
    fleetcheck_gpu_memory_errors: [gpu, host]
    fleetcheck_gpu_wrong_multiprocessors: [gpu, host]
    fleetcheck_gpu_slowest_sm_ratio: [gpu, host]
    fleetcheck_gpu_p2p_send_bytes_per_second: [gpu, host]
    fleetcheck_gpu_p2p_receive_bytes_per_second: [gpu, host]
    fleetcheck_link_p2p_bytes_per_second: [host, link]
    fleetcheck_link_p2p_both_ways_bytes_per_second: [host, link]
    fleetcheck_link_p2p_latency_seconds: [host, link]
    fleetcheck_group_bus_bytes_per_second: [collective, group, host]
    fleetcheck_group_latency_seconds: [collective, group, host]
    fleetcheck_port_loopback_bytes_per_second: [host, port]
    fleetcheck_gpu_flops: [gpu, host, precision]
    fleetcheck_gpu_peak_memory_temperature_celsius: [gpu, host]
    fleetcheck_port_rail_bytes_per_second: [host, port]
    fleetcheck_pair_together_bytes_per_second: [host, pair]
    fleetcheck_group_internode_bytes_per_second: [group, host]
    fleetcheck_group_internode_seconds: [group, host]
  tickets: [b.txt, down.txt, links.txt, mended.txt, open.txt, outlier.txt, swapped.txt]
gate_file:
  onboard:
    keys: [check_mode, hosts, run, schema]
    schema: 1
    host: [admitted, changes, deferred, last_load, must_pass, node, overdue, reason, scheduler, status, trouble]
  patrol:
    keys: [check_mode, hosts, run, schema]
    schema: 1
    host: [admitted, changes, deferred, last_load, must_pass, node, overdue, reason, scheduler, status, trouble]
history:
  files: [history.sqlite, latest]
  gpu_history: true
  gpu_history_of: true
  gpu_history_rebuild: true
  gpu_report_from: {a: pass}
evidence:
  files: {ticket.txt: collected, report.json: collected, pci-tree.txt: collected, kernel.log: collected, nvidia-smi-q.txt: collected,
    lspci.txt: collected, nvidia-bug-report.log.gz: left out}
  manifest.json:
    .: [collected_at, files, host, node_reached, release, run]
    files[]: [bytes, file, state, why]
node_command:
  options: [--allow-busy, --config, --deadline, --gpus, --help, --host-root, --json, --kernel-log, --level, --line,
    --name, --probes, --prometheus, --python, --save, --set, --timeout]
  exit_codes: {pass: 0, fail: 1, error: 2, wrong use: 64}
  levels:
    passive: [health, host, network]
    prolog: [health, host, network, pcie, memtest, compute]
  --json: [findings, gpus, host, info, level, msg, parts, probes, status, tested]
  --line: gpu.count
  --save: [results.jsonl]
  --prometheus:
    fleetcheck_run_info: [run]
    fleetcheck_run_timestamp_seconds: []
    fleetcheck_run_partial: []
    fleetcheck_run_drill: []
    fleetcheck_run_check_mode: []
    fleetcheck_nodes: [status]
    fleetcheck_gpus: [status]
    fleetcheck_node_status: [host, status]
    fleetcheck_node_findings: [check, host, status, waived]
    fleetcheck_gpu_info: [gpu, host, model, serial, status, uuid]
    fleetcheck_gpu_ecc_corrected: [gpu, host]
    fleetcheck_gpu_ecc_uncorrected: [gpu, host]
    fleetcheck_gpu_ecc_lifetime_corrected: [gpu, host]
    fleetcheck_gpu_ecc_lifetime_uncorrected: [gpu, host]
    fleetcheck_gpu_remapped_rows_corrected: [gpu, host]
    fleetcheck_gpu_remapped_rows_uncorrected: [gpu, host]
