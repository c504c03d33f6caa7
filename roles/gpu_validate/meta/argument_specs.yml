---
# The types are raw, because the role parses each value itself. It accepts more spellings, and refuses bad values.
argument_specs:
  main:
    short_description: Probe each node's GPUs, judge the fleet, and fail the unfit hosts
    description:
      - Sets each node up where needed, runs the probes detached on all nodes at once, and judges them as one fleet.
      - Each threshold is also a variable, such as C(gpu_validate_expected_gpu_count), which wins over the dict.
      - It also reads C(gpu_fail_hosts), C(gpu_history), the variables of the role C(gpu_runtime), and those of the report.
      - Afterwards C(gpu_validate_result) has the host's C(status), C(msg), C(findings) and C(tested).
    author: The fleetcheck.gpu maintainers
    options:
      gpu_validate_level:
        description:
          - V(passive), V(prolog), V(quick), V(standard) or V(soak).
          - V(passive) loads no GPU. V(prolog) adds a short load, which is too light to accept a node.
        type: raw
        default: standard
      gpu_validate_probes:
        description: >-
          Any of V(health), V(host), V(network), V(host_memory), V(pcie), V(uvm), V(memtest), V(compute), V(replay),
          V(p2p), V(nccl), V(stress) and V(mixed), in place of the level's own.
        type: raw
        default: []
      gpu_validate_options:
        description: Module options by probe name, or under C(all) for every probe that has them.
        type: raw
        default: {}
      gpu_validate_soak_duration:
        description: >-
          The length of the level V(soak), shared equally by the memory test and the stress test.
          The mixed load adds a tenth.
        type: raw
        default: 1h
      gpu_validate_thresholds:
        description: Thresholds by name.
        type: raw
        default: {}
      gpu_validate_model_thresholds:
        description:
          - Thresholds by words of a GPU model's name, such as V(H100). They win over all others but those of C(-e).
          - Dicts named C(gpu_validate_model_thresholds_*) are joined to it.
        type: raw
        default: {}
      gpu_validate_waivers:
        description:
          - Accepted findings, each with C(check) and C(reason), and optionally C(expires).
          - C(gpu), C(link), C(port), C(pair), C(group) or C(domain) narrows one to that part.
          - Lists named C(gpu_validate_waivers_*) are joined to it.
        type: raw
        default: []
      gpu_validate_internode:
        description: Also test the network between the nodes, in rounds of pairs. See C(docs/test-the-network.md).
        type: raw
        default: false
      gpu_validate_internode_group:
        description: Hosts are paired only with others of the same group. By default all are in one.
        type: raw
      gpu_validate_internode_address:
        description: The address at which other nodes connect to the node. By default that of its default route's interface.
        type: raw
      gpu_validate_internode_ports:
        description: The TCP ports at which it listens while a round lasts. By default V(29600-29615).
        type: raw
      gpu_validate_rack:
        description:
          - The host's rack, or any other label to group nodes by.
          - By default, a tray of an NVLink rack has the serial number of that rack.
          - The report groups its map by it and names racks in which faults or heat gather.
          - The test between nodes takes it that the nodes of a rack share their first switches.
        type: raw
      gpu_validate_site_checks:
        description:
          - Commands of your own, each with C(name) and C(command), and optionally C(timeout) and C(on_failure).
          - Lists named C(gpu_validate_site_checks_*) are joined to it.
        type: raw
        default: []
      gpu_validate_replay_command:
        description:
          - A job of your own that the probe C(replay) runs twice on each GPU, to compare the digests that it prints.
        type: raw
      gpu_validate_shared_storage:
        description:
          - Folders on shared storage. In each, a small file is written, read back and removed.
          - Lists named C(gpu_validate_shared_storage_*) are joined to it.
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
        description:
          - How long past its job's expected end to keep trying a host that no longer answers.
          - Also how long a host may take to start its job, but at least 45 s.
        type: raw
        default: 120s
      # make docs writes the rest.
      gpu_validate_expected_gpu_model:
        description: "Each GPU's model, such as H100 SXM, or a list of approved ones."
        type: raw
      gpu_validate_expected_gpu_memory:
        description: "Each GPU's memory as it is sold, such as 80GB."
        type: raw
      gpu_validate_expected_part_number:
        description: "Each GPU's part number or its first parts, or a list of them."
        type: raw
      gpu_validate_expected_driver_version:
        description: "The driver's version or its first parts, or a list of them."
        type: raw
      gpu_validate_expected_vbios_version:
        description: "Each GPU's VBIOS version or its first parts, or a list of them."
        type: raw
      gpu_validate_expected_inforom_version:
        description: "Each GPU's InfoROM image or its first parts, or a list of them."
        type: raw
      gpu_validate_expected_ecc:
        description: "Whether ECC must be on or off."
        type: raw
      gpu_validate_expected_power_limit_w:
        description: "Each GPU's power limit."
        type: raw
      gpu_validate_expected_pcie_gen:
        description: "PCIe generation that each GPU's path must reach."
        type: raw
      gpu_validate_expected_pcie_width:
        description: "Lanes that each GPU's path must have."
        type: raw
      gpu_validate_expected_gpu_count:
        description: "GPUs that the node must have."
        type: raw
      gpu_validate_max_new_corrected_ecc:
        description: "Corrected ECC errors in one probe; fewer only warn."
        type: raw
      gpu_validate_require_kernel_log:
        description: "An unreadable kernel log is an error, not a warning."
        type: raw
      gpu_validate_max_host_corrected_per_day:
        description: "Corrected memory errors or machine checks of the host, a day."
        type: raw
      gpu_validate_expected_port_rate_gbit:
        description: "The rate in Gb/s that each port for jobs must reach."
        type: raw
      gpu_validate_ignore_ports:
        description: "Ports or devices that are not judged, such as mlx5_3/1 or mlx5_bond_*."
        type: raw
      gpu_validate_max_port_errors_per_hour:
        description: "Symbol, receive or CRC errors that a port may count in an hour."
        type: raw
      gpu_validate_max_port_flaps_per_day:
        description: "Times that a link may go down in a day."
        type: raw
      gpu_validate_baseline_since:
        description: "A run's id, or a date or time in UTC. Usual values from before it are learnt anew."
        type: raw
      gpu_validate_outlier_percent:
        description: "How far below its peers' median an outlier is."
        type: raw
      gpu_validate_outlier_deviations:
        description: "The same in standard deviations, estimated from the MAD."
        type: raw
      gpu_validate_outlier_min_gpus:
        description: "The smallest group in which outliers are judged."
        type: raw
      gpu_validate_fail_on_outliers:
        description: "An outlier fails, not warns."
        type: raw
      gpu_validate_drift_min_nodes:
        description: "The fewest nodes of one model among which drift is judged."
        type: raw
      gpu_validate_drift_agree_percent:
        description: "Share of those nodes that must agree."
        type: raw
      gpu_validate_regression_percent:
        description: "Loss against the baseline that is reported."
        type: raw
      gpu_validate_repeat_days:
        description: "How many days a failure counts towards a repeat."
        type: raw
      gpu_validate_max_corrected_ecc_per_day:
        description: "Corrected ECC errors a day between runs; a hundredth warns."
        type: raw
      gpu_validate_max_new_remapped_rows:
        description: "Rows remapped or pages retired between two runs; fewer warn."
        type: raw
      gpu_validate_fail_on_repeats:
        description: "A repeat offender fails, not warns."
        type: raw
      gpu_validate_max_rack_excess_c:
        description: "Degrees that a rack's GPUs may run above like GPUs in the other racks."
        type: raw
      gpu_validate_max_late_jobs:
        description: "Jobs within repeat_days in which one GPU may have been the late one."
        type: raw
      gpu_validate_max_remapped_rows:
        description: "Rows remapped for uncorrectable errors."
        type: raw
      gpu_validate_max_retired_pages:
        description: "Retired memory pages."
        type: raw
      gpu_validate_min_temperature_margin_c:
        description: "Degrees to spare below the slowdown temperature."
        type: raw
      gpu_validate_min_power_limit_percent:
        description: "The power limit, as a share of the card's default."
        type: raw
      gpu_validate_expected_nvlinks:
        description: "NVLinks that must be up on each GPU."
        type: raw
      gpu_validate_max_nvlink_errors:
        description: "NVLink replays, CRC errors or bad packets since the driver loaded."
        type: raw
      gpu_validate_max_unclaimed_memory_mib:
        description: "GPU memory in use that no listed process holds."
        type: raw
      gpu_validate_expected_xgmi_links:
        description: "xGMI links that each AMD card must have."
        type: raw
      gpu_validate_max_xgmi_errors:
        description: "Corrected xGMI errors since the driver loaded."
        type: raw
      gpu_validate_min_domain_trays:
        description: "The fewest trays that a tray's NVLink domain must have."
        type: raw
      gpu_validate_require_imex:
        description: "Whether IMEX must run on a tray. By default, if its service is enabled and lists nodes."
        type: raw
      gpu_validate_expected_cpu_count:
        description: "Logical CPUs that must be online, as lscpu counts them."
        type: raw
      gpu_validate_expected_host_memory:
        description: "The least memory that must be installed, such as 2TB."
        type: raw
      gpu_validate_expected_bios_version:
        description: "The BIOS version or its first parts, or a list of approved ones."
        type: raw
      gpu_validate_max_cpu_throttles_per_day:
        description: "Times a day that a CPU was slowed down by heat."
        type: raw
      gpu_validate_min_free_space_percent:
        description: "Free space on a root or scratch file system that has under 10 GiB free."
        type: raw
      gpu_validate_expected_nvme_count:
        description: "NVMe drives that the node must have, the boot drives too."
        type: raw
      gpu_validate_expected_ports:
        description: "Active RDMA ports that the node must have, without those in ignore_ports."
        type: raw
      gpu_validate_expected_port_firmware:
        description: "The network cards' firmware, or its first parts; or a list."
        type: raw
      gpu_validate_min_h2d_gbs:
        description: "Host-to-device copy rate."
        type: raw
      gpu_validate_min_d2h_gbs:
        description: "Device-to-host copy rate."
        type: raw
      gpu_validate_pcie_warn_percent:
        description: "Copy rate that warns, as a share of the expected line rate."
        type: raw
      gpu_validate_pcie_fail_percent:
        description: "Copy rate that fails, as a share of the expected line rate."
        type: raw
      gpu_validate_pcie_concurrent_warn_percent:
        description: "Copy rate with all GPUs copying that warns, as a share of the best-served GPU's."
        type: raw
      gpu_validate_pcie_errors_warn_per_min:
        description: "Replays or correctable errors that warn. Unset: what a bit error rate of 1e-12 allows."
        type: raw
      gpu_validate_pcie_errors_fail_per_min:
        description: "Replays or correctable errors that fail."
        type: raw
      gpu_validate_max_pcie_uncorrectable:
        description: "New fatal and non-fatal PCIe errors."
        type: raw
      gpu_validate_memory_bandwidth_warn_percent:
        description: "Memory bandwidth that warns, as a share of nominal."
        type: raw
      gpu_validate_memory_bandwidth_fail_percent:
        description: "Memory bandwidth that fails, as a share of nominal."
        type: raw
      gpu_validate_min_memtest_size_percent:
        description: "Memory tested, as a share of the size asked for."
        type: raw
      gpu_validate_min_memtest_coverage_percent:
        description: "Memory tested with size max, as a share of the card."
        type: raw
      gpu_validate_slow_sm_warn_percent:
        description: "How much longer than its peers an SM may take before it warns."
        type: raw
      gpu_validate_slow_sm_fail_percent:
        description: "The same, before it fails."
        type: raw
      gpu_validate_min_p2p_gbs:
        description: "Copy rate between two GPUs."
        type: raw
      gpu_validate_p2p_warn_percent:
        description: "Peer copy rate that warns, as a share of the pair's line rate."
        type: raw
      gpu_validate_p2p_fail_percent:
        description: "Peer copy rate that fails, as a share of the pair's line rate."
        type: raw
      gpu_validate_p2p_like_warn_percent:
        description: "Peer copy rate that warns, as a share of the node's like pairs'."
        type: raw
      gpu_validate_p2p_like_fail_percent:
        description: "Peer copy rate that fails, as a share of the node's like pairs'."
        type: raw
      gpu_validate_nvlink_errors_fail_per_s:
        description: "New NVLink replays, CRC errors or bad packets that fail."
        type: raw
      gpu_validate_min_all_reduce_gbs:
        description: "Bus bandwidth of an all-reduce over the node's GPUs."
        type: raw
      gpu_validate_nccl_warn_percent:
        description: "All-reduce bus bandwidth that warns, as a share of the NVLinks' rate."
        type: raw
      gpu_validate_nccl_switched_warn_percent:
        description: "The same on NVSwitches, lowered for small sizes. If you set only nccl_warn_percent, that holds there too."
        type: raw
      gpu_validate_nccl_fail_percent:
        description: "All-reduce bus bandwidth that fails, as a share of the NVLinks' rate."
        type: raw
      gpu_validate_loopback_warn_percent:
        description: "Loopback rate that warns, as a share of the port's rate."
        type: raw
      gpu_validate_loopback_fail_percent:
        description: "Loopback rate that fails, as a share of the port's rate."
        type: raw
      gpu_validate_loopback_peer_percent:
        description: "Loopback rate that warns, as a share of the node's like ports'. Three quarters of that fails."
        type: raw
      gpu_validate_max_slowdown_percent:
        description: "Share of a test at full heat spent slowed down; less only warns."
        type: raw
      gpu_validate_sm_clock_warn_percent:
        description: "SM clock that warns with power to spare, as a share of the highest."
        type: raw
      gpu_validate_sm_clock_fail_percent:
        description: "The same that fails."
        type: raw
      gpu_validate_min_fp16_tflops:
        description: "FP16 rate, in place of the derived floor."
        type: raw
      gpu_validate_min_bf16_tflops:
        description: "BF16 rate, in place of the derived floor."
        type: raw
      gpu_validate_min_tf32_tflops:
        description: "TF32 rate, in place of the derived floor."
        type: raw
      gpu_validate_min_fp8_tflops:
        description: "FP8 rate, in place of the derived floor."
        type: raw
      gpu_validate_min_fp32_tflops:
        description: "FP32 rate, in place of the derived floor."
        type: raw
      gpu_validate_min_fp64_tflops:
        description: "FP64 rate, in place of the derived floor."
        type: raw
      gpu_validate_min_host_memory_balance_percent:
        description: "A NUMA node's memory bandwidth, as a share of the host's fastest NUMA node's."
        type: raw
      gpu_validate_internode_warn_percent:
        description: "A pair's rate that warns, as a share of what its ports can carry."
        type: raw
      gpu_validate_internode_fail_percent:
        description: "A pair's rate that fails, as a share of what its ports can carry."
        type: raw
      gpu_validate_internode_line_rate_percent:
        description: "A rail's best rate with GPUDirect RDMA that warns, as a share of its port's. For all rails together it is lower."
        type: raw
      gpu_validate_internode_peer_percent:
        description: "A pair's rate that warns, as a share of like pairs'. Three quarters of that fails. Over sockets both are lower."
        type: raw
      gpu_validate_internode_group_percent:
        description: "A group's or a crossing's rate that warns, as a share of its pairs' or rails'. Halved for over 128 nodes."
        type: raw
