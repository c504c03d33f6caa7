---
# ansible-playbook -i hosts.yml onboard-then-announce.yml -e gpu_hosts=gpu -e gpu_gate_scheduler=slurm -e gpu_gate_host=head
- name: Validate the nodes, and admit or hold each
  ansible.builtin.import_playbook: fleetcheck.gpu.onboard

- name: Finish the nodes that were admitted
  hosts: gpu_admitted
  gather_facts: false
  tasks:
    - name: Announce the node
      ansible.builtin.debug:
        msg: "{{ inventory_hostname }} is in service with {{ ansible_facts.gpu_info.count }} GPUs"
