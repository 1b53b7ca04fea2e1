"""Why callers waited. docs/internals/methods.md gives the method in words.

`sample` keeps whole calls, and `traffic` holds what is known of them: their silences in `parts`, one for each stage,
and each model's requests in `rows`, with what `model_time` and `prompt_cost` find in them. Each of the `causes` claims
time from the parts, `charges` gives each millisecond to at most one, and `findings` ranks them with a `forecast`.
"""
