# Where today's report differs from a release's on purpose. Each place is given with text that it must now hold.
1.1.0:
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
