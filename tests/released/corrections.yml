# Where today's result differs from a release's on purpose. Each place is given with text that it must now hold.
# A place that ends in /* stands for all the differences below it.

# These actions were reworded, so that each agrees with its finding's repair ladder.
reworded_actions:
  - Install the NVIDIA driver for the running kernel and load it, or reboot.
  - Power-cycle the node and reseat the GPUs, or correct expected_gpu_count.
  - Power-cycle the node. If it happens again, reseat the GPU and check cooling and power; then return it.
  - Power-cycle the node. If it happens again, reseat the GPU; after that it is a candidate for return.
  - Reload the nvidia_uvm module or reboot, then retest. If the data is wrong again, run the memory test.
  - Reseat the GPU and its riser, then retest.
  - Reseat the cables and risers of this link, which is above the GPU's own, then retest.
  - Reset the GPU and retest.
  - Reset the GPUs and restart the fabric manager. If the links stay down, reseat the GPU or its bridges.
  # This one, because MIG instances are now tested.
  - Turn MIG off, or name the GPU in gpus, and retest outside check mode.
1.1.0:
  # Not reports, but the settings in names.yml. The stress test runs every precision that a card has, and the memory
  # test's hot part is now the first seconds of the standard level's minute at full heat.
  names:
    1.1.0/modules/gpu_stress/options/precisions/default: "['fp16', 'bf16', 'tf32', 'fp8', 'fp32', 'fp64']"
    1.1.0/levels/standard/stress/duration_s: "53.0"
    1.1.0/levels/unset/stress/duration_s: "53.0"
  # Outliers are in retest.txt.
  faults:
    /retest.txt: '\neight\n'
    # AMD's cards are looked for too.
    /report.json/hosts/no-gpu/findings/0/message: AMD Instinct
    /report.json/hosts/no-gpu/msg: AMD Instinct
    /report.json/hosts/no-gpu/probes/health/findings/0/message: AMD Instinct
    # A GPU that has run out of spare rows is no longer also advised a reset.
    <<: &one-action
      /report.json/hosts/worn/findings/1/action: Take the GPU out of service
      /report.json/hosts/worn/findings/3/action: Take the GPU out of service
  # A GPU that was swapped out no longer counts as a peer. In the merge, that leaves the guests too few for outliers.
  retest:
    /retest.txt: '\nslower\n'
    /report.json/fleet/groups/*: 3 3 3021.5
    /report.json/hosts/slower/*: median of 12 like GPUs
  merged:
    /report.json/fleet/groups/*: "3021.5"
    /report.json/hosts/slower/*: median of 12 like GPUs
    /report.json/hosts/eight/*: median of 12 like GPUs
    /report.json/hosts/narrow-guest/*: has 1
    /report.json/hosts/slow-guest/*: has 1
    /gpus.csv/*: "'pcie.width' 'pcie.bandwidth'"
    /metrics.prom/*: is gone
    /retest.txt: '\neight\n'
    /report.json/hosts/no-gpu/findings/0/message: AMD Instinct
    /report.json/hosts/no-gpu/msg: AMD Instinct
    /report.json/hosts/no-gpu/probes/health/findings/0/message: AMD Instinct
    <<: *one-action
  # A merge keeps the tests that a host had passed, where its later run left them out.
  other-limits:
    /report.json/fleet/groups/*: has 4
    /report.json/hosts/narrow/*: has 5
    /report.json/hosts/slower/*: median of 12 like GPUs
    /gpus.csv/5/*: health pcie uvm memtest stress
1.2.0:
  # A standing failure has the message of each test that failed, and not only of the first.
  gate: &every-message
    /report.json/hosts/open/msg: 1 FP64 product
    /report.json/hosts/open/findings/0/message: 1 FP64 product
  retest: *every-message
  # A board with NVSwitches has a higher floor, and loopbacks are compared whether or not they had GPUDirect RDMA.
  delivery: &collectives
    /report.json/hosts/good/probes/nccl/groups/0/bounds/*: "274.64"
    /report.json/fleet/groups/14/platform: GPUs by switch and switch, 1 GiB
  saved-merge: *collectives
  # A swap warns once, in a merge too.
  merged:
    <<: *collectives
    /verdicts/swapped: pass
    /report.json/summary/*: 3 0
    /report.json/gpu_summary/*: 10 0
    /report.json/hosts/swapped/*: "'pass' '1 GPU.'"
    /gpus.csv/14/*: "'pass' 'pass' ''"
    /metrics.prom/*: 3.0 0.0 10.0 0.0 0.0 1.0
  # A merge keeps the tests that a host had passed, and the new floor applies to them too.
  other-limits:
    /report.json/hosts/good/probes/nccl/groups/0/bounds/*: "274.64"
    /report.json/gpu_summary/*: 6 13
    /report.json/fleet/groups/*: has 8
    /report.json/fleet/changes/worse: has 5
    /report.json/hosts/outlier/*: "'pcie.bandwidth on 0000:3b:00.0"
    /gpus.csv/*: pcie.bandwidth
    /metrics.prom/*: 6.0 13.0
    /junit.xml/*: 20 7
