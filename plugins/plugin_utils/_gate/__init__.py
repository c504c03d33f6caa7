"""The gate: it admits fit nodes to their scheduler, and holds unfit nodes out of service.

Before the load, prior.py and turns.py choose the nodes to load and reserve them. After the load, decision.py turns each
verdict into a decision, node_plan.py and limit.py weigh it against the scheduler's state, and reconcile.py acts.
"""
