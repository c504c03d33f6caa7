# What playbook report is given. `runs` and `baseline` are under tests/saved_runs/; <name>.json.gz has the outcome.
h100:
  runs: [1.2.0/h100]
gate:
  runs: [1.2.0/gate]
delivery:
  runs: [1.2.0/delivery]
  slow: true
retest:
  runs: [1.2.0/retest]
  slow: true
saved-merge:
  runs: [1.2.0/merged]
  slow: true
merged:
  runs: [1.2.0/delivery, 1.2.0/retest, 1.2.0/gate]
  slow: true
internode:
  runs: [1.2.0/internode]
  slow: true
command:
  runs: [1.2.0/command]
  slow: true
other-limits:
  runs: [1.2.0/h100, 1.2.0/merged, 1.2.0/internode, 1.2.0/command]
  variables:
    gpu_report_label: Judged again
    gpu_validate_min_h2d_gbs: 55.2
    gpu_validate_internode_peer_percent: 60
    gpu_validate_waivers: [{check: nvlink.down, reason: Baseboard on order}]
  slow: true
