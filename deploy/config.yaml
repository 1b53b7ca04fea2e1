# For the image and Compose. Agents' own keys pass through. docs/reference/settings.md lists every setting.
listen: 0.0.0.0:8080
admin_listen: 0.0.0.0:9464
upstreams:
  openai:
    base_url: https://api.openai.com/v1
timeouts:
  first_answer: 6s  # LiveKit gives up at 10 s. Raise it for a model that reasons for longer
  # A restart cuts Realtime calls after this long. It is short because a replica takes no new calls while it drains.
  # To keep those calls, run two replicas behind nginx.conf, and set this to 1h and stop_grace_period to 61m.
  drain: 30s
history:
  path: /var/lib/firstword/history.db
