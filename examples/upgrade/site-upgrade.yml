---
# Put your own upgrade here. The node is drained and idle. It must run the new versions when these tasks end.
- name: Install the driver
  ansible.builtin.package:
    name: "{{ upgrade_packages }}"
    state: present

- name: Reboot
  ansible.builtin.reboot:
    reboot_timeout: 1800
