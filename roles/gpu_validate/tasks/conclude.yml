---
# The verdict task sets large facts, and Ansible copies a host's facts for each later task. So it comes last, in
# `always`, where it also runs for the hosts that were just failed.
- name: Conclude
  block:
    # Under any_errors_fatal, ansible-core 2.16 never gets to `always`, so the verdicts must then come first.
    - name: Enforce
      ansible.builtin.import_tasks: >-
        {{ 'verdict_then_enforce' if lookup('ansible.builtin.config', 'ANY_ERRORS_FATAL') else 'enforce' }}.yml
  always:
    - name: Give the verdicts
      ansible.builtin.import_tasks: verdict.yml
