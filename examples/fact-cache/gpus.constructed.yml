---
# Groups from the fact cache. Their names differ from those in a saved inventory.yml, so that the two never mix.
plugin: ansible.builtin.constructed
strict: false
groups:
  gpu_cached_multi_gpu: gpu_info.count > 1
keyed_groups:
  - prefix: gpu_cached_model
    key: gpu_info.model | default('', true) | lower | regex_replace('[^a-z0-9]+', '_')
    default_value: unknown
  - prefix: gpu_cached_driver
    key: gpu_info.driver_version | default('', true) | replace('.', '_')
    default_value: unknown
  # Key on gpu_verdict, never on a probe's fact: only the verdict turns to error when a validation breaks off.
  - prefix: gpu_cached_verdict
    key: gpu_verdict.status | default('unknown')
