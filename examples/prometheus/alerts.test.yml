---
# Run it with: promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: A failed node is critical until it is held, also where no scheduler is set
    interval: 1m
    input_series:
      - {series: 'fleetcheck_fleet_node_status{instance="c", host="open", status="fail"}', values: 1x30}
      - {series: 'fleetcheck_fleet_node_held{instance="c", host="open"}', values: 0x30}
      - {series: 'fleetcheck_fleet_node_status{instance="c", host="held", status="fail"}', values: 1x30}
      - {series: 'fleetcheck_fleet_node_held{instance="c", host="held"}', values: 1x30}
      - {series: 'fleetcheck_fleet_node_status{instance="c", host="ungated", status="fail"}', values: 1x30}
      - {series: 'fleetcheck_fleet_node_status{instance="c", host="sound", status="fail"}', values: 0x30}
      - {series: 'fleetcheck_fleet_node_status{instance="c", host="sound", status="warn"}', values: 1x30}
      - {series: 'fleetcheck_fleet_node_held{instance="c", host="sound"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 2m, alertname: GpuNodeFailedAndOpen, exp_alerts: []}
      - eval_time: 10m
        alertname: GpuNodeFailedAndOpen
        exp_alerts:
          - exp_labels: {severity: critical, instance: c, host: open, status: fail}
            exp_annotations: {summary: "open has failed, and is not held. Drain it."}
          - exp_labels: {severity: critical, instance: c, host: ungated, status: fail}
            exp_annotations: {summary: "ungated has failed, and is not held. Drain it."}
      - eval_time: 10m
        alertname: GpuNodeHeld
        exp_alerts:
          - exp_labels: {severity: warning, instance: c, host: held}
            exp_annotations: {summary: "held is held. Repair it, and run onboard."}
      - {eval_time: 10m, alertname: GpuManyNodesHeld, exp_alerts: []}

  - name: One error is no alarm, and one that lasts is
    interval: 1m
    input_series:
      - {series: 'fleetcheck_fleet_node_status{instance="c", host="once", status="error"}', values: 1x60 0x120}
      - {series: 'fleetcheck_fleet_node_status{instance="c", host="lasting", status="error"}', values: 1x180}
      - {series: 'fleetcheck_fleet_node_status{instance="c", host="held", status="error"}', values: 1x180}
      - {series: 'fleetcheck_fleet_node_held{instance="c", host="held"}', values: 1x180}
    alert_rule_test:
      - {eval_time: 50m, alertname: GpuNodeUntested, exp_alerts: []}
      - eval_time: 150m
        alertname: GpuNodeUntested
        exp_alerts:
          - exp_labels: {severity: warning, instance: c, host: lasting, status: error}
            exp_annotations: {summary: "lasting cannot be tested, and is not held."}

  - name: A node that needs service alerts until it is back, and a repair only if it lasts
    interval: 1m
    input_series:
      - {series: 'fleetcheck_fleet_node_needs_person{instance="c", host="worn", need="service"}', values: 1x60 stale}
      - {series: 'fleetcheck_fleet_node_under_repair_timestamp_seconds{instance="c", host="stuck"}', values: 0x420}
      - {series: 'fleetcheck_fleet_node_under_repair_timestamp_seconds{instance="c", host="cured"}', values: 0x90 stale}
    alert_rule_test:
      - eval_time: 10m
        alertname: GpuNodeNeedsPerson
        exp_alerts:
          - exp_labels: {severity: warning, instance: c, host: worn, need: service}
            exp_annotations: {summary: "The playbook repair can do no more for worn. It needs: service. Read its ticket."}
      - {eval_time: 70m, alertname: GpuNodeNeedsPerson, exp_alerts: []}
      - {eval_time: 350m, alertname: GpuRepairTooLong, exp_alerts: []}
      - eval_time: 370m
        alertname: GpuRepairTooLong
        exp_alerts:
          - exp_labels: {severity: warning, instance: c, host: stuck}
            exp_annotations: {summary: "stuck has been under repair for 6 hours. Read the log of the playbook repair."}

  - name: Three of four nodes are held
    interval: 1m
    input_series:
      - {series: 'fleetcheck_fleet_node_held{instance="c", host="n1"}', values: 1x30}
      - {series: 'fleetcheck_fleet_node_held{instance="c", host="n2"}', values: 1x30}
      - {series: 'fleetcheck_fleet_node_held{instance="c", host="n3"}', values: 1x30}
      - {series: 'fleetcheck_fleet_node_held{instance="c", host="n4"}', values: 0x30}
    alert_rule_test:
      - eval_time: 10m
        alertname: GpuManyNodesHeld
        exp_alerts:
          - exp_labels: {severity: critical, instance: c}
            exp_annotations: {summary: "3 nodes are held, which is over a tenth of the fleet."}

  - name: The limit is told apart from a scheduler that fails
    interval: 1m
    input_series:
      - {series: 'fleetcheck_fleet_node_over_limit{instance="c", host="n1"}', values: 0x10 1x170}
      - {series: 'fleetcheck_fleet_node_not_gated{instance="c", host="n1"}', values: 0x10 1x170}
      - {series: 'fleetcheck_fleet_node_over_limit{instance="c", host="n2"}', values: 0x10 1x170}
      - {series: 'fleetcheck_fleet_node_not_gated{instance="c", host="n2"}', values: 0x10 1x170}
      - {series: 'fleetcheck_fleet_node_over_limit{instance="c", host="n3"}', values: 0x180}
      - {series: 'fleetcheck_fleet_node_not_gated{instance="c", host="n3"}', values: 0x30 1x150}
      - {series: 'fleetcheck_fleet_node_over_limit{instance="c", host="n4"}', values: 0x180}
      - {series: 'fleetcheck_fleet_node_not_gated{instance="c", host="n4"}', values: 0x30 1x150}
      - {series: 'fleetcheck_fleet_node_over_limit{instance="c", host="n5"}', values: 0x180}
      - {series: 'fleetcheck_fleet_node_not_gated{instance="c", host="n5"}', values: 0x30 1x150}
    alert_rule_test:
      - {eval_time: 5m, alertname: GpuGateAtItsLimit, exp_alerts: []}
      - eval_time: 15m
        alertname: GpuGateAtItsLimit
        exp_alerts:
          - exp_labels: {severity: critical, instance: c}
            exp_annotations: {summary: "The gate has left 2 unfit nodes open. Look for a cause that they share."}
      - {eval_time: 140m, alertname: GpuGateCannotAct, exp_alerts: []}
      - eval_time: 170m
        alertname: GpuGateCannotAct
        exp_alerts:
          - exp_labels: {severity: warning, instance: c}
            exp_annotations: {summary: "The scheduler did not do what the gate asked for 3 nodes. Read the last report."}

  - name: A stopped patrol gives one alert
    interval: 5m
    input_series:
      - {series: 'fleetcheck_fleet_node_validated_timestamp_seconds{instance="c", host="n1"}', values: 0x360}
      - {series: 'fleetcheck_fleet_node_validated_timestamp_seconds{instance="c", host="n2"}', values: 0x360}
    alert_rule_test:
      - {eval_time: 2h, alertname: GpuPatrolStopped, exp_alerts: []}
      - eval_time: 4h
        alertname: GpuPatrolStopped
        exp_alerts:
          - exp_labels: {severity: critical, instance: c}
            exp_annotations: {summary: "No node has had a verdict for 3 hours. Read the patrol's log."}
      - {eval_time: 26h, alertname: GpuNodeLeftOut, exp_alerts: []}

  - name: A running patrol leaves one node out
    interval: 5m
    input_series:
      - {series: 'fleetcheck_fleet_node_validated_timestamp_seconds{instance="c", host="n1"}', values: 0+300x360}
      - {series: 'fleetcheck_fleet_node_validated_timestamp_seconds{instance="c", host="n2"}', values: 0x360}
    alert_rule_test:
      - {eval_time: 23h, alertname: GpuNodeLeftOut, exp_alerts: []}
      - eval_time: 26h
        alertname: GpuNodeLeftOut
        exp_alerts:
          - exp_labels: {severity: warning, instance: c, host: n2}
            exp_annotations: {summary: "The runs have left n2 out for a day."}
      - {eval_time: 26h, alertname: GpuPatrolStopped, exp_alerts: []}

  - name: A node that was never loaded counts from its first verdict. Time starts at 0, so the past is negative
    interval: 1m
    input_series:
      - {series: 'fleetcheck_fleet_node_first_validated_timestamp_seconds{instance="c", host="never"}', values: -2000000x10}
      - {series: 'fleetcheck_fleet_node_first_validated_timestamp_seconds{instance="c", host="new"}', values: -86400x10}
      - {series: 'fleetcheck_fleet_node_first_validated_timestamp_seconds{instance="c", host="loaded"}', values: -2000000x10}
      - {series: 'fleetcheck_fleet_node_loaded_timestamp_seconds{instance="c", host="loaded"}', values: -86400x10}
      - {series: 'fleetcheck_fleet_node_loaded_timestamp_seconds{instance="c", host="busy"}', values: -2000000x10}
      - {series: 'fleetcheck_fleet_node_loaded_timestamp_seconds{instance="c", host="held"}', values: -2000000x10}
      - {series: 'fleetcheck_fleet_node_held{instance="c", host="held"}', values: 1x10}
    alert_rule_test:
      - eval_time: 5m
        alertname: GpuNodeNotLoaded
        exp_alerts:
          - exp_labels: {severity: warning, instance: c, host: busy}
            exp_annotations: {summary: "busy has had no load test for 14 days. Drain it, and run onboard."}
          - exp_labels: {severity: warning, instance: c, host: never}
            exp_annotations: {summary: "never has had no load test for 14 days. Drain it, and run onboard."}

  - name: Notices fail, and then the file is gone
    interval: 1m
    input_series:
      - {series: 'fleetcheck_fleet_notices_undelivered{instance="c"}', values: 1x150}
    alert_rule_test:
      - {eval_time: 1h, alertname: GpuNoticeUndelivered, exp_alerts: []}
      - eval_time: 140m
        alertname: GpuNoticeUndelivered
        exp_alerts:
          - exp_labels: {severity: warning, instance: c}
            exp_annotations: {summary: "Notices do not reach an address in gpu_notify. The patrol's log says which."}
      - {eval_time: 140m, alertname: GpuFleetMetricsMissing, exp_alerts: []}
      - eval_time: 200m
        alertname: GpuFleetMetricsMissing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Prometheus does not get fleet.prom, so no other GPU alert can fire."}
