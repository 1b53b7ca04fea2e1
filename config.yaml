# firstword's settings, at their defaults. Only `upstreams` is required; docs/reference/settings.md has the details.
# ${VAR} in a value reads the environment. Durations need a unit: 700ms, 2s, 5m.

listen: 127.0.0.1:8080        # where agents connect
admin_listen: null            # HOST:PORT for metrics and the page; 127.0.0.1:9464 when client_keys is set
allowed_hosts: []             # more names that the page may be asked for by, when it listens on loopback
page_password: null           # such as ${PAGE_PASSWORD}; the page then asks for it, with any user name
client_keys: []               # when set, agents must present one of these, and the proxy holds the real keys
fingerprint_key: null         # keys the hashes of callers' words; unset, a client key or the agent's own key does

upstreams:                    # the first is served at /v1, and each at /NAME/v1
  openai:
    base_url: https://api.openai.com/v1   # the provider's URL, without /chat/completions
    api_key: null             # such as ${OPENAI_API_KEY}; needs client_keys. Unset, the agent's key passes
    api_key_header: null      # such as authorization or x-api-key; unset, the format's usual one
    agent: null               # the agent label, for platforms that can set a URL but no header
    budget: null              # this upstream's own budget
    turn_budget: null         # and its own turn budget
    voice_budget: null        # and voice budget
    backup: null              # a second model, for a slow, hung or failed reply: see docs/internals/rules.md
    shadow: null              # a model to try on real calls, unheard: see docs/guide/choose-a-model.md
    warm_connections: 0       # idle connections to keep open
  groq:
    base_url: https://api.groq.com/openai/v1
  anthropic:
    base_url: https://api.anthropic.com/v1
  gemini:
    base_url: https://generativelanguage.googleapis.com/v1beta

timings_only: false           # relay nothing and take only agents' timings; then leave out upstreams
repair: true                  # make \uXXXX in tool results readable; false only counts them
budget: 700ms                 # a first answer later than this is late
turn_budget: 1s               # a turn whose first phrase is later than this is late
voice_budget: 1500ms          # with the agent's timings, a turn is late if voice to voice is longer than this
stall_after: 2s               # a longer silence within a reply is a stall, and makes its turn late
ending_tools: null            # tools after which nothing need be said; unset, names like hang_up and transfer_call
phrase_min_chars: 0           # the shortest first phrase; 20 matches LiveKit
prices: null                  # US dollars for a million tokens, by UPSTREAM:MODEL, such as
#  openai:gpt-4.1: {input: 2, cached: 0.5, output: 8}

timeouts:
  request: 30s                # for the agent to finish sending
  connect: 5s                 # for DNS, TCP and TLS together
  idle: 600s                  # with no byte at all from the provider
  first_answer: null          # end a stream that has given no answer by then
  stall: null                 # end a stream whose output has stopped for this long
  dead_peer: 20s              # close a WebSocket whose other end has vanished; a quiet one stays open
  drain_delay: 0s             # on SIGTERM, keep serving this long while unready
  drain: 30s                  # then give streams in progress this long

limits:
  request_bytes: 32MiB        # one body; more gets 413
  buffered_bytes: 512MiB      # all bodies together; more gets 503
  in_flight: 4096             # requests at once; more get 503
  label_sets: 50              # upstream, model and agent combinations; more count as "other"

buckets: null                 # edges of the histograms of waits, as a list of durations
records: null                 # a file for the JSON records; unset, standard output
capture: null                 # keep exact requests and replies: see docs/reference/records.md
otlp: null                    # send each turn as a trace: see docs/reference/metrics.md

history:                      # where calls are kept to be found again: see docs/reference/records.md
  path: null                  # a SQLite file, such as firstword.db; with no path or url, it lasts until the proxy exits
  url: null                   # or postgresql://USER:PASSWORD@HOST/DATABASE, which replicas share
  keep: 14d                   # older calls are removed
  max_size: 2GiB              # and so are the oldest, to stay within this
