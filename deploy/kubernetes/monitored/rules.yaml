# Written by write-rules.sh. Edit the files in deploy/prometheus, and run it again.
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: firstword-recording
spec:
  # The objective: 95% of first answers within the budget that firstword's config sets. A failure is a miss.
  # The proxy gives the verdicts, so these rules name no time and follow any change of budget, turn_budget or voice_budget.
  groups:
    - name: firstword-page
      rules:
        - record: firstword:page:info
          expr: vector(1)
          labels:
            address: http://127.0.0.1:9464  # for the alerts' links: the page as a browser reaches it, with no slash at the end

    - name: firstword-objective
      rules:
        - record: firstword:replies:increase5m
          expr: sum by (upstream, model, agent) (increase(firstword_budget_requests_total[5m]))
        - record: firstword:missed:ratio5m
          expr: |
            sum by (upstream, model, agent) (increase(firstword_budget_requests_total{verdict!="met"}[5m]))
            / (firstword:replies:increase5m > 0)
        - record: firstword:replies:increase30m
          expr: sum by (upstream, model, agent) (increase(firstword_budget_requests_total[30m]))
        - record: firstword:missed:ratio30m
          expr: |
            sum by (upstream, model, agent) (increase(firstword_budget_requests_total{verdict!="met"}[30m]))
            / (firstword:replies:increase30m > 0)
        - record: firstword:replies:increase1h
          expr: sum by (upstream, model, agent) (increase(firstword_budget_requests_total[1h]))
        - record: firstword:missed:ratio1h
          expr: |
            sum by (upstream, model, agent) (increase(firstword_budget_requests_total{verdict!="met"}[1h]))
            / (firstword:replies:increase1h > 0)
        - record: firstword:replies:increase6h
          expr: sum by (upstream, model, agent) (increase(firstword_budget_requests_total[6h]))
        - record: firstword:missed:ratio6h
          expr: |
            sum by (upstream, model, agent) (increase(firstword_budget_requests_total{verdict!="met"}[6h]))
            / (firstword:replies:increase6h > 0)

        # Turns of both bases, each judged by its own budget. Those whose verdict is unknown are in no share.
        - record: firstword:turns:increase15m
          expr: sum by (upstream, model, agent) (increase(firstword_turns_total{verdict!="unknown"}[15m]))
        - record: firstword:late_turns:increase15m
          expr: sum by (upstream, model, agent) (increase(firstword_turns_total{verdict="late"}[15m]))
        - record: firstword:turns:increase1h
          expr: sum by (upstream, model, agent) (increase(firstword_turns_total{verdict!="unknown"}[1h]))
        - record: firstword:late_turns:increase1h
          expr: sum by (upstream, model, agent) (increase(firstword_turns_total{verdict="late"}[1h]))

        # By agent alone, so that a change of model is judged against the model before.
        - record: firstword:agent_turns:increase15m
          expr: sum by (agent, verdict) (increase(firstword_turns_total{verdict!="unknown"}[15m]))
        - record: firstword:agent_turns:increase1d  # until 15 minutes ago
          expr: sum by (agent, verdict) (increase(firstword_turns_total{verdict!="unknown"}[1d] offset 15m))

        # Met and late turns that have timings. Each has the stage `model`, so its count is theirs.
        - record: firstword:voice_turns:increase15m
          expr: sum by (upstream, model, agent, verdict) (increase(firstword_stage_seconds_count{basis="voice", stage="model"}[15m]))
        - record: firstword:voice_turns:increase1h
          expr: sum by (upstream, model, agent, verdict) (increase(firstword_stage_seconds_count{basis="voice", stage="model"}[1h]))

        - record: firstword:timings:increase15m
          expr: sum by (result) (increase(firstword_timings_total[15m]))

        # A backup that a reload added has no counters at zero, and increase() misses the count that a series starts with.
        # Both ends are ranges, so that a series that is absent while the recorder is down looks neither new nor gone.
        - record: firstword:backup_outcome:seen6h
          expr: |
            group by (upstream, model, outcome) (
              increase(firstword_attempts_total{role="backup"}[6h]) > 0
              or last_over_time(firstword_attempts_total{role="backup"}[6h]) > 0
                unless last_over_time(firstword_attempts_total{role="backup"}[6h] offset 6h))

        # Alerts about a whole upstream or model look here for the agents to name. The shares are those of the alerts.
        - record: firstword:affected_agents:info
          expr: |
            group by (upstream, model, agent) (
              sum by (upstream, model, agent) (increase(firstword_requests_total{outcome!~"ok|cancelled"}[10m]))
                / sum by (upstream, model, agent) (increase(firstword_requests_total[10m])) > 0.1
              or sum by (upstream, model, agent) (increase(firstword_stalls_total[15m]))
                / sum by (upstream, model, agent) (increase(firstword_requests_total[15m])) > 0.05
              or increase(firstword_backups_total{reason="failover"}[5m]) > 0)
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: firstword-alerts
spec:
  # Most alerts about calls need a least number of requests or turns, so that one bad call in a quiet hour wakes nobody.
  #
  # `agents` says whose callers are affected. `calls` links to their calls of the hour before, by fixed times, so that the
  # link shows the same calls later. The agent "other" stands for several (docs/reference/metrics.md), so no link filters by it.
  groups:
    - name: firstword-calls
      rules:
        - alert: FirstwordFastBurn  # six times the 5% that may miss
          expr: |
            firstword:missed:ratio1h > 0.3 and firstword:missed:ratio5m > 0.3 and firstword:replies:increase1h >= 100
          for: 2m
          labels: {severity: page}
          annotations:
            summary: "Over 30% of first answers from {{ $labels.upstream }}:{{ $labels.model }} miss the budget"
            action: Look for a prompt or model change on the Models dashboard. If there is none, switch model or add a backup.
            agents: &agent >-
              {{ $labels.agent }}{{ if eq $labels.agent "other" }} (any that has had no good reply yet, or is past limits.label_sets){{ end }}
            calls: &worst_calls >-  # a slow answer need not make its turn late, so no verdict is chosen
              {{- range query "topk(1, firstword:page:info)" }}{{ .Labels.address }}{{ end }}/ui/calls
              {{- query "1000 * (time() - 3600)" | first | value | printf "?from=%.0f" }}
              {{- query "1000 * time()" | first | value | printf "&to=%.0f" }}
              {{- if ne $labels.agent "other" }}&agent={{ urlquery $labels.agent }}&model={{ urlquery $labels.model }}{{ end -}}
        - alert: FirstwordSlowBurn  # twice the 5%
          expr: |
            firstword:missed:ratio6h > 0.1 and firstword:missed:ratio30m > 0.1 and firstword:replies:increase6h >= 500
          for: 15m
          labels: {severity: ticket}
          annotations:
            summary: "Over 10% of first answers from {{ $labels.upstream }}:{{ $labels.model }} have missed the budget for hours"
            action: Run firstword report on the records, and start with its first finding.
            agents: *agent
            calls: *worst_calls
        - alert: FirstwordLateTurns
          expr: |
            (firstword:late_turns:increase1h >= 40) / firstword:turns:increase1h > 0.1
            and firstword:late_turns:increase15m / firstword:turns:increase15m > 0.1
          for: 10m
          labels: {severity: ticket}
          annotations:
            summary: "Over 10% of the turns of {{ $labels.agent }} on {{ $labels.upstream }}:{{ $labels.model }} are late"
            description: A turn is late past voice_budget if it has timings, past turn_budget if it has none, or with a later silence over stall_after.
            action: Compare the stages of late and on-time turns on the Overview dashboard. If they are alike, the silence comes later, so see Tool time.
            agents: *agent
            calls: &late_calls >-
              {{- range query "topk(1, firstword:page:info)" }}{{ .Labels.address }}{{ end }}/ui/calls
              {{- query "1000 * (time() - 3600)" | first | value | printf "?from=%.0f" }}
              {{- query "1000 * time()" | first | value | printf "&to=%.0f" }}
              {{- if ne $labels.agent "other" }}&agent={{ urlquery $labels.agent }}&model={{ urlquery $labels.model }}{{ end -}}
              &verdict=late
        - alert: FirstwordOnTimeFell  # against the agent's own level, so one that is always a third late wakes nobody
          expr: |
            sum by (agent) (firstword:agent_turns:increase1d{verdict="met"})
              / (sum by (agent) (firstword:agent_turns:increase1d) >= 200)
            - sum by (agent) (firstword:agent_turns:increase15m{verdict="met"})
              / (sum by (agent) (firstword:agent_turns:increase15m) >= 50) > 0.3
          for: 5m
          labels: {severity: page}
          annotations:
            summary: "The share of turns on time of {{ $labels.agent }} is over 30 points below that of the last day"
            action: Run firstword compare on the records with --at 30m, which names the stage that moved. Check for a release, and the speech services' status pages.
            agents: *agent
            calls: >-
              {{- range query "topk(1, firstword:page:info)" }}{{ .Labels.address }}{{ end }}/ui/calls
              {{- query "1000 * (time() - 3600)" | first | value | printf "?from=%.0f" }}
              {{- query "1000 * time()" | first | value | printf "&to=%.0f" }}
              {{- if ne $labels.agent "other" }}&agent={{ urlquery $labels.agent }}{{ end -}}
        - alert: FirstwordSlowStage  # a mean of late turns only, because on-time turns would hide a stage's slow tail
          expr: |
            sum by (upstream, model, agent, stage) (increase(firstword_stage_seconds_sum{
              basis="voice", verdict="late", stage=~"endpointing|transcription|synthesis|playback"}[1h]))
            / on (upstream, model, agent) group_left () (firstword:voice_turns:increase1h{verdict="late"} >= 40)
            / on (upstream) group_left () max by (upstream) (firstword_voice_budget_seconds) > 0.5
            and on (upstream, model, agent) firstword:voice_turns:increase1h{verdict="late"}
              / ignoring (verdict) sum without (verdict) (firstword:voice_turns:increase1h) > 0.05
            and on (upstream, model, agent) firstword:voice_turns:increase15m{verdict="late"}
              / ignoring (verdict) sum without (verdict) (firstword:voice_turns:increase15m) > 0.05
          for: 10m
          labels: {severity: ticket}
          annotations:
            summary: "In the late turns of {{ $labels.agent }} on {{ $labels.upstream }}:{{ $labels.model }}, {{ $labels.stage }} takes over half of voice_budget"
            action: This stage runs in the agent, so a faster model will not shorten it. Check its settings and its service, which firstword report names.
            agents: *agent
            calls: *late_calls
        - alert: FirstwordUnansweredTurns
          expr: |
            (sum by (upstream, model, agent) (increase(firstword_turns_total{verdict=~"unanswered|failed"}[15m])) >= 20)
            / firstword:turns:increase15m > 0.05
          for: 2m
          labels: {severity: page}
          annotations:
            summary: "Over 5% of the turns of {{ $labels.agent }} on {{ $labels.upstream }}:{{ $labels.model }} are unanswered or fail"
            action: Place a test call. See Verdicts, Failures by kind and Tool time on the Overview dashboard. If requests are well, check speech synthesis.
            agents: *agent
            calls: >-
              {{- range query "topk(1, firstword:page:info)" }}{{ .Labels.address }}{{ end }}/ui/calls
              {{- query "1000 * (time() - 3600)" | first | value | printf "?from=%.0f" }}
              {{- query "1000 * time()" | first | value | printf "&to=%.0f" }}
              {{- if ne $labels.agent "other" }}&agent={{ urlquery $labels.agent }}&model={{ urlquery $labels.model }}{{ end -}}
              &verdict=unanswered&verdict=failed
        - alert: FirstwordCallsSplit
          expr: |
            (sum by (agent) (increase(firstword_turns_not_known_total{reason="requests_missing"}[15m])) >= 10)
            / sum by (agent) (increase(firstword_turns_total[15m]) or increase(firstword_turns_not_known_total[15m])) > 0.02
            unless on () increase(firstword_recorder_restarts_total[15m]) > 0  # a new recorder lacks requests too
          for: 30m  # longer than the window, because replacing a replica moves its calls once
          labels: {severity: ticket}
          annotations:
            summary: "Calls of {{ $labels.agent }} are being spread over replicas, so the metrics of their turns are wrong"
            action: Send x-firstword-call-id and balance by it, as deploy/nginx.conf does. Until then, run firstword report on the records of all replicas.
            agents: *agent
        - alert: FirstwordTimingsUnused  # some unknown calls are normal: a fixed greeting comes before a call's first request
          expr: |
            (firstword:timings:increase15m{result="refused"} >= 10) / scalar(sum(firstword:timings:increase15m)) > 0.05
            or (firstword:timings:increase15m{result="unknown_call"} >= 10) / scalar(sum(firstword:timings:increase15m)) > 0.3
          for: 30m  # longer than the window, because a new replica knows no calls at first
          labels: {severity: ticket}
          annotations:
            summary: "Many of the timings that agents post end as {{ $labels.result }}, so their turns are judged without them"
            action: For refused, the proxy's answer to the agent says why. For unknown_call, send the same x-firstword-call-id with the timings and the model's requests, and balance by it.
        - alert: FirstwordFailures
          expr: |
            (sum by (upstream) (increase(firstword_requests_total{outcome!~"ok|cancelled"}[10m])) >= 20)
            / sum by (upstream) (increase(firstword_requests_total[10m])) > 0.1
          for: 2m
          labels: {severity: page}
          annotations:
            summary: "Over 10% of requests to {{ $labels.upstream }} fail"
            action: See Failures by kind on the Overview dashboard. Check keys, quota and the provider's status page.
            agents: &affected_agents >-
              {{- $model := and $labels.model (printf "model=%q" $labels.model) }}
              {{- $agents := printf "group by (agent) (firstword:affected_agents:info{upstream=%q, %s})" $labels.upstream $model }}
              {{- range $number, $each := query $agents | sortByLabel "agent" }}{{ if $number }}, {{ end }}
              {{- .Labels.agent }}{{ if eq .Labels.agent "other" }} (any that has had no good reply yet, or is past limits.label_sets){{ end }}
              {{- end }}
            calls: &affected_calls >-
              {{- range query "topk(1, firstword:page:info)" }}{{ .Labels.address }}{{ end }}/ui/calls
              {{- query "1000 * (time() - 3600)" | first | value | printf "?from=%.0f" }}
              {{- query "1000 * time()" | first | value | printf "&to=%.0f" }}
              {{- $model := and $labels.model (printf "model=%q" $labels.model) }}
              {{- $agents := printf "group by (agent) (firstword:affected_agents:info{upstream=%q, %s})" $labels.upstream $model }}
              {{- if not (printf "%s and on () firstword:affected_agents:info{upstream=%q, agent='other', %s}" $agents $labels.upstream $model | query) }}
              {{- range query $agents | sortByLabel "agent" }}&agent={{ urlquery .Labels.agent }}{{ end }}
              {{- with $labels.model }}&model={{ urlquery . }}{{ end }}
              {{- end }}
        - alert: FirstwordStalls
          expr: |
            (sum by (upstream, model) (increase(firstword_stalls_total[15m])) >= 10)
            / sum by (upstream, model) (increase(firstword_requests_total[15m])) > 0.05
          for: 5m
          labels: {severity: ticket}
          annotations:
            summary: "Over 5% of replies from {{ $labels.upstream }}:{{ $labels.model }} stall midway"
            action: Set timeouts.stall so that agents can recover, and send the provider the records' provider_request_id.
            agents: *affected_agents
            calls: *affected_calls
        # The two gauges of an outage change only with requests, so they count only while the backup is being called for.
        - alert: FirstwordPrimaryDown  # the gauge shows a primary that hangs, and the share one that gives errors
          expr: |
            max by (upstream, model) (firstword_primary_down) == 1
            and on (upstream) sum by (upstream) (increase(firstword_backups_total{reason="failover"}[5m])) > 0
            or (sum by (upstream, model) (increase(firstword_backups_total{reason="failover"}[5m])) >= 20)
            / sum by (upstream, model) (increase(firstword_requests_total[5m])) > 0.5
          for: 2m
          labels: {severity: page}
          annotations:
            summary: "{{ $labels.upstream }}:{{ $labels.model }} is down, and calls depend on its backup"
            action: Check the provider's status page, your credit with it, and the backup's quota. The proxy returns to the primary by itself.
            agents: *affected_agents
            calls: *affected_calls
        - alert: FirstwordPrimaryRefuses  # the backup hides this from the agent, and it will not mend by itself
          expr: sum by (upstream, model) (increase(firstword_extra_requests_total{cause="refused"}[15m])) >= 3
          for: 2m
          labels: {severity: ticket}
          annotations:
            summary: "{{ $labels.upstream }} refuses the account or the model {{ $labels.model }}, and calls depend on its backup"
            action: Check the account's credit and key, and that the model still exists. Standard error has the status that it gave.
        - alert: FirstwordBackupFailing
          expr: |
            max by (upstream, model) (firstword_backup_failing) == 1
            and on (upstream) sum by (upstream) (increase(firstword_backups_total[30m])) > 0
          for: 2m
          labels: {severity: ticket}
          annotations:
            summary: "The backup of {{ $labels.upstream }}:{{ $labels.model }} is failing"
            action: Check the backup's model, key, quota and set. Standard error has the status that it gave.
        - alert: FirstwordBackupNeverAnswers  # no least number: a backup may be tried only once a day
          expr: |
            sum by (upstream, model) (firstword:backup_outcome:seen6h{outcome!~"ok|cancelled|beaten|rejected"})
            unless sum by (upstream, model) (firstword:backup_outcome:seen6h{outcome="ok"})
          for: 10m
          labels: {severity: ticket}
          annotations:
            summary: "The backup {{ $labels.upstream }}:{{ $labels.model }} has failed, and has not answered once in six hours"
            action: Check its model, key and set. Standard error and the records' attempts have the status that it gave.
        - alert: FirstwordUnmeasuredErrors
          expr: |
            (sum by (upstream, endpoint) (increase(firstword_unmeasured_requests_total{status=~"[45]..|broken"}[10m])) >= 10)
            / sum by (upstream, endpoint) (increase(firstword_unmeasured_requests_total[10m])) > 0.1
          for: 2m
          labels: {severity: ticket}
          annotations:
            summary: "Over 10% of {{ $labels.endpoint }} requests to {{ $labels.upstream }} fail"
            action: See Unmeasured errors on the Proxy dashboard. These requests have no records. If they are speech, place a test call.
        - alert: FirstwordTrafficStopped  # unless it was as quiet at this time yesterday
          expr: |
            sum(increase(firstword_requests_total[15m])) == 0
            and sum(increase(firstword_requests_total[1h] offset 15m)) >= 300
            unless sum(increase(firstword_requests_total[15m] offset 1d)) == 0
            unless on () min_over_time(firstword_recorder_up[15m]) == 0  # then some requests were not counted
          for: 2m
          labels: {severity: page}
          annotations:
            summary: A busy proxy has had no request for 15 minutes
            action: Place a test call. Check that agents are up, and have not fallen back to the provider.

    - name: firstword-proxy
      rules:
        - alert: FirstwordOverloaded
          expr: |
            histogram_quantile(0.99, sum by (instance, le) (rate(firstword_event_loop_lag_seconds_bucket[5m]))) > 0.05
            or max by (instance) (firstword_in_flight / firstword_in_flight_limit) > 0.8
          for: 5m
          labels: {severity: page}
          annotations:
            summary: "{{ $labels.instance }} is delaying streams, or is near limits.in_flight"
            action: Add a replica, and lift any CPU limit.
            agents: &all_agents all that use this replica
        - alert: FirstwordRefusing  # the window joins spells of refusing that have short breaks between them
          expr: max by (instance) (max_over_time(firstword_overloaded[2m])) == 1
          for: 3m
          labels: {severity: page}
          annotations:
            summary: "{{ $labels.instance }} is overloaded, and is refusing new requests with 503"
            action: Add a replica, and lift any CPU limit. It stops refusing by itself when the load falls.
            agents: *all_agents
        - alert: FirstwordDown
          expr: up{job="firstword"} == 0 or absent(up{job="firstword"})
          for: 2m
          labels: {severity: page}
          annotations:
            summary: Prometheus cannot reach a firstword replica
            action: Read its standard error and restart it. Until then, point agents at the provider.
            agents: *all_agents
        - alert: FirstwordRecorderDown  # one that keeps dying may still answer every scrape
          expr: |
            max by (instance) (avg_over_time(firstword_recorder_up[5m])) < 0.5
            or max by (instance) (increase(firstword_recorder_restarts_total[15m])) >= 3
          for: 2m
          labels: {severity: ticket}
          annotations:
            summary: "The recorder of {{ $labels.instance }} is too slow or keeps restarting, so alerts about calls may miss its traffic"
            action: Calls are not affected. If standard error says why it restarts, mend that. Otherwise give the replica more CPU.
        - alert: FirstwordRecordsDropped
          expr: sum by (instance, sink) (increase(firstword_records_dropped_total[10m])) > 0
          for: 5m
          labels: {severity: ticket}
          annotations:
            summary: "{{ $labels.instance }} is dropping records from its {{ $labels.sink }}"
            action: Free the disk, or unblock whatever reads standard output. For any other sink, read standard error. Calls are not affected.
