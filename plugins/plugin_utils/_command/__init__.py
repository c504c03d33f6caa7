"""The command fleetcheck-gpu, which checks one node without Ansible.

It runs on the node, so all that it imports must work on Python 3.9, with only the LIBRARIES of _runtime/packages.py.
"""
