---
galaxy_info:
  author: The fleetcheck.gpu maintainers
  description: Admit fit GPU nodes to Slurm or Kubernetes, and hold the others
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
  platforms:
    - name: GenericLinux
      versions: [all]
allow_duplicates: true
dependencies: []
