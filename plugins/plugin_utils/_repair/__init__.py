"""The playbook repair's decisions: which held nodes it may touch, and which step or test each gets next."""
