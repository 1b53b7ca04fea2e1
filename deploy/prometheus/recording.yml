# The objective: 95% of first answers within 1 s. A failure is a miss.
# Prometheus 2 may store the edge as "1", and Prometheus 3 stores "1.0".
groups:
  - name: firstword-objective
    rules:
      - record: firstword:replies:increase5m
        expr: |
          sum by (upstream, model, agent) (
            increase(firstword_time_to_first_answer_seconds_count[5m])
            or increase(firstword_budget_requests_total{verdict="failed"}[5m]))
      - record: firstword:missed:ratio5m
        expr: |
          1 - (
            sum by (upstream, model, agent) (increase(firstword_time_to_first_answer_seconds_bucket{le=~"1|1.0"}[5m]))
            or 0 * firstword:replies:increase5m
          ) / (firstword:replies:increase5m > 0)
      - record: firstword:replies:increase30m
        expr: |
          sum by (upstream, model, agent) (
            increase(firstword_time_to_first_answer_seconds_count[30m])
            or increase(firstword_budget_requests_total{verdict="failed"}[30m]))
      - record: firstword:missed:ratio30m
        expr: |
          1 - (
            sum by (upstream, model, agent) (increase(firstword_time_to_first_answer_seconds_bucket{le=~"1|1.0"}[30m]))
            or 0 * firstword:replies:increase30m
          ) / (firstword:replies:increase30m > 0)
      - record: firstword:replies:increase1h
        expr: |
          sum by (upstream, model, agent) (
            increase(firstword_time_to_first_answer_seconds_count[1h])
            or increase(firstword_budget_requests_total{verdict="failed"}[1h]))
      - record: firstword:missed:ratio1h
        expr: |
          1 - (
            sum by (upstream, model, agent) (increase(firstword_time_to_first_answer_seconds_bucket{le=~"1|1.0"}[1h]))
            or 0 * firstword:replies:increase1h
          ) / (firstword:replies:increase1h > 0)
      - record: firstword:replies:increase6h
        expr: |
          sum by (upstream, model, agent) (
            increase(firstword_time_to_first_answer_seconds_count[6h])
            or increase(firstword_budget_requests_total{verdict="failed"}[6h]))
      - record: firstword:missed:ratio6h
        expr: |
          1 - (
            sum by (upstream, model, agent) (increase(firstword_time_to_first_answer_seconds_bucket{le=~"1|1.0"}[6h]))
            or 0 * firstword:replies:increase6h
          ) / (firstword:replies:increase6h > 0)
