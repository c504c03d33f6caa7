---
# The controller's needs only. The GPU libraries go on the nodes, where role gpu_runtime puts them.
version: 1
dependencies:
  python: meta/ee-requirements.txt
  system: meta/ee-bindep.txt
