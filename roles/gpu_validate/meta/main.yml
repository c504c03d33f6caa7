---
galaxy_info:
  author: The fleetcheck.gpu maintainers
  description: Probe each node's GPUs, judge the fleet, and fail the unfit hosts
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
  platforms:
    - name: GenericLinux
      versions: [all]
allow_duplicates: true
dependencies: []
