---
# Alert rules for fleet.prom; see docs/alerts.md. The times suit an hourly patrol with gpu_patrol_every: 7d.
# After a change, run: promtool test rules alerts.test.yml
groups:
  - name: fleetcheck-gpu
    rules:
      - alert: GpuNodeFailedAndOpen
        expr: fleetcheck_fleet_node_status{status="fail"} == 1 unless ignoring (status) fleetcheck_fleet_node_held == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.host }} has failed, and is not held. Drain it."

      - alert: GpuNodeUntested
        expr: fleetcheck_fleet_node_status{status="error"} == 1 unless ignoring (status) fleetcheck_fleet_node_held == 1
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} cannot be tested, and is not held."

      - alert: GpuNodeHeld
        expr: fleetcheck_fleet_node_held == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} is held. Repair it, and run onboard."

      - alert: GpuNodeNeedsPerson
        expr: fleetcheck_fleet_node_needs_person == 1
        labels:
          severity: warning
        annotations:
          summary: "The playbook repair can do no more for {{ $labels.host }}. It needs: {{ $labels.need }}. Read its ticket."

      - alert: GpuRepairTooLong
        expr: time() - fleetcheck_fleet_node_under_repair_timestamp_seconds > 6 * 3600
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} has been under repair for 6 hours. Read the log of the playbook repair."

      - alert: GpuManyNodesHeld
        expr: >-
          sum without (host) (fleetcheck_fleet_node_held) > 2
          and avg without (host) (fleetcheck_fleet_node_held) > 0.1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} nodes are held, which is over a tenth of the fleet."

      - alert: GpuGateAtItsLimit
        expr: sum without (host) (fleetcheck_fleet_node_over_limit) > 0
        labels:
          severity: critical
        annotations:
          summary: "The gate has left {{ $value }} unfit nodes open. Look for a cause that they share."

      - alert: GpuGateCannotAct
        expr: sum without (host) (fleetcheck_fleet_node_not_gated unless fleetcheck_fleet_node_over_limit == 1) > 0
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "The scheduler did not do what the gate asked for {{ $value }} nodes. Read the last report."

      - alert: GpuPatrolStopped
        expr: time() - max without (host) (fleetcheck_fleet_node_validated_timestamp_seconds) > 3 * 3600
        labels:
          severity: critical
        annotations:
          summary: No node has had a verdict for 3 hours. Read the patrol's log.

      # This measures from the fleet's newest verdict, so that a stopped patrol gives one alert, and not one for each node.
      - alert: GpuNodeLeftOut
        expr: >-
          max without (host) (fleetcheck_fleet_node_validated_timestamp_seconds)
          - ignoring (host) group_right fleetcheck_fleet_node_validated_timestamp_seconds > 86400
        labels:
          severity: warning
        annotations:
          summary: "The runs have left {{ $labels.host }} out for a day."

      - alert: GpuNodeNotLoaded
        expr: >-
          time() - (fleetcheck_fleet_node_loaded_timestamp_seconds or fleetcheck_fleet_node_first_validated_timestamp_seconds)
          > 14 * 86400 unless fleetcheck_fleet_node_held == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} has had no load test for 14 days. Drain it, and run onboard."

      - alert: GpuNoticeUndelivered
        expr: fleetcheck_fleet_notices_undelivered > 0
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: Notices do not reach an address in gpu_notify. The patrol's log says which.

      - alert: GpuFleetMetricsMissing
        expr: absent(fleetcheck_fleet_notices_undelivered)
        for: 30m
        labels:
          severity: critical
        annotations:
          summary: Prometheus does not get fleet.prom, so no other GPU alert can fire.
