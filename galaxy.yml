---
namespace: fleetcheck
name: gpu
version: 1.3.0
readme: README.md
authors:
  - The fleetcheck.gpu maintainers
description: Validate GPU fleets, gate node onboarding and collect GPU facts into inventory.
license:
  - GPL-3.0-or-later
tags: [gpu, nvidia, amd, cuda, hpc, infrastructure, monitoring, linux]
repository: ""
build_ignore:
  - .*
  - "*.tar.gz"
  - "*/__pycache__"
  - Makefile
  - benchmarks
  - build
  - dist
  - gpu-demo
  - gpu-reports
  - gpu-wheelhouse
  - hatch_build.py
  - pyproject.toml
  - requirements
  - scripts
  - tests
  # What the guides have users write in the clone. It can hold secrets.
  - "*.lock"
  - "*.log"
  - ansible.cfg
  - fact-cache
  - group_vars
  - host_vars
  - hosts*
  - roll.sh
  - site-upgrade.yml
  - upgrade-batch.yml
  - vault-password
