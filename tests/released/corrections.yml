# Where today's result differs from a release's on purpose. Each place is given with text that it must now hold.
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
  retest:
    /retest.txt: '\nslower\n'
  merged:
    /retest.txt: '\nnarrow-guest\n'
  # A host that a run could not reach is not judged by a lighter retest alone.
  other-limits:
    /report.json/hosts/down/msg: (and 1 more)
    /report.json/hosts/down/findings: has 2
    /gpus.csv/1/24: history.standing
