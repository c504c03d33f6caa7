#!/usr/bin/python
# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_controller_step
short_description: Internal. A step of the roles that runs on the controller
version_added: 1.2.0
author: []
description:
  - It connects to no host.
options:
  step:
    description: What to do.
    type: str
    required: true
    choices:
      plan: Refuse bad settings, plan a host's validation, and set the fact C(gpu_verdict) to V(error).
      plan_setup: Plan a job that only builds the workers' environment.
      conclude_setup: Print the lines for C(slurm.conf), once for all hosts.
      check_names: Refuse a value that a space has cut short, and warn of a misspelt variable.
      list_rounds: List the probes that have rounds between nodes to run.
      plan_rounds: Plan the next rounds between nodes from the results so far.
      conclude_rounds: Make each host's record of the rounds.
      judge: Judge the hosts of the play as one fleet, and list those that need the node step V(update_journal).
      verdict: Give a host its verdict and its facts.
      tally: List the fit and the unfit hosts.
      enforce: Fail a host that is unfit or was not tested, unless C(gpu_fail_hosts) is false.
      report: Judge saved runs again, and write a new run.
      history: Print the life of a host or a part, and rebuild the history if asked to.
      plan_evidence: Choose the unfit hosts of a saved run.
      conclude_evidence: Pack the tickets of the hosts that gave no evidence, and list all archives.
      read_job: Read C(gpu_job), and choose its hosts or the scheduler to ask for them.
      inventory: Write the collected GPU facts as an inventory.
      gate_plan: Read a host's gate settings.
      gate_plan_loads: The same, and work out for how long the host must be reserved.
      onboard_recall: Look up which hosts are known to have GPUs.
      patrol_recall: The same, and when each was last under load.
      onboard_sort: Leave out the hosts that have no GPU, and sort the others by scheduler.
      validate_sort: Sort the hosts by scheduler, if they have one and are to be loaded.
      patrol_sort: Sort the hosts by scheduler, each with the time at which it was last under load.
      gate_sort: Sort the hosts of the play by scheduler.
      gate_decide: Decide, by the verdicts of this run, which hosts are fit.
      gate_tally: Add what the schedulers did, and count the admitted and the held.
      gate_conclude: Give a host its result at the gate.
      repair_plan: Have the callback take the lock that lets one repair run at a time.
      repair_sort: Read each host's repair settings and earlier repairs, and sort the hosts by scheduler.
      repair_choose: Choose the next step or retest of each held node.
      repair_conclude: Say what became of each held node.
      plan_all: With C(gpu_fanout) set to V(clustershell), do the step V(plan) for all hosts.
      gate_plan_loads_all: The same for V(gate_plan_loads).
      gate_plan_all: The same for V(gate_plan).
      verdict_all: The same for V(verdict).
      ask_node_all: Do the node step V(ask_node) through ClusterShell, and list the hosts that are left to Ansible.
      start_all: The same for V(start).
      collect_all: The same for V(collect).
      start_round_all: The same for V(start_round).
      collect_round_all: The same for V(collect_round).
      cancel_all: The same for V(cancel).
      stop_all: The same for V(stop).
notes:
  - This is a step of the collection's own roles and playbooks. Use those; this step's options and results may change.
"""

EXAMPLES = r"""
- name: Validate the nodes, which includes this step
  ansible.builtin.import_role:
    name: fleetcheck.gpu.gpu_validate
"""

RETURN = r"""
validation:
  description: The id under which later steps and the callback P(fleetcheck.gpu.report#callback) find a host's plan.
  returned: from the plan and the verdict
  type: str
"""
