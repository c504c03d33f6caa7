---
# For ansible-builder. Run `make dist`, and copy this file to the root of the clone.
# The collection's meta/execution-environment.yml adds its Python libraries and an ssh client.
version: 3
images:
  base_image:
    name: YOUR_BASE_IMAGE
dependencies:
  ansible_core:
    package_pip: ansible-core
  ansible_runner:
    package_pip: ansible-runner
  galaxy:
    collections:
      - name: collections/fleetcheck-gpu-1.3.0.tar.gz
        type: file
additional_build_files:
  - src: dist/fleetcheck-gpu-1.3.0.tar.gz
    dest: collections
additional_build_steps:
  prepend_galaxy:
    - COPY _build/collections /build/collections
