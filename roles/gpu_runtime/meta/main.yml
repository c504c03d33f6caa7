---
galaxy_info:
  author: The fleetcheck.gpu maintainers
  description: Build the Python environment that the GPU probes run in
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
  platforms:
    - name: GenericLinux
      versions: [all]
allow_duplicates: true
dependencies: []
