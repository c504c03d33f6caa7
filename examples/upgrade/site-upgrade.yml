---
# Put your own upgrade here. The node is drained and idle. It must run the new versions when these tasks end.
- name: Install the driver
  ansible.builtin.package:
    name: "{{ upgrade_packages }}"  # with the new version in each name, or an installed package stays as it is
    state: present

- name: Reboot
  ansible.builtin.reboot:
    reboot_timeout: 1800
