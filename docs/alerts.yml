# Example alert rules for Prometheus. They expect the scrape job to be named prognosd.
groups:
  - name: prognosd
    rules:
      - alert: PrognosdDown
        expr: up{job="prognosd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "prognosd at {{ $labels.instance }} does not answer"}
      # The daemon's alarms have had their delay already. An acknowledged fault goes on firing until it clears.
      - alert: FaultActive
        expr: max without (acknowledged) (prognosd_alarm_active{severity="fault"})
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.site }}: {{ $labels.group }}/{{ $labels.name }} has the fault {{ $labels.code }}"}
      - alert: WarningNotAcknowledged
        expr: prognosd_alarm_active{severity="warning",acknowledged="false"}
        annotations: {summary: "{{ $labels.site }}: {{ $labels.group }}/{{ $labels.name }} has the warning {{ $labels.code }}"}
      - alert: PollsFailing
        expr: rate(prognosd_device_failures_total[15m]) / rate(prognosd_device_polls_total[15m]) > 0.05 and prognosd_device_online == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.site }}: over 5% of the polls of {{ $labels.device }} fail"}
      - alert: MessagesLost
        expr: increase(prognosd_outbox_dropped_total[1h]) + increase(prognosd_outbox_refused_total[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.site }}: messages were dropped, or refused by the broker"}
      - alert: ClockNotSynchronised
        expr: prognosd_clock_synced == 0
        for: 1h
        labels: {severity: info}
        annotations: {summary: "{{ $labels.site }}: timestamps may be wrong"}
      - alert: CellNearEndOfLife
        expr: prognosd_battery_rul_low_cycles < 20
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.site }}: {{ $labels.battery }} may have only {{ $value }} cycles left"}
      - alert: OzoneEstimatePoor
        expr: prognosd_ozone_recent_error > prognosd_ozone_tolerance
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.site }}: the estimate for {{ $labels.generator }} stays out of tolerance"}
