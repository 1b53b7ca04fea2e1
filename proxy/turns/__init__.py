"""From records and the agent's timings to calls and turns. No I/O and no clock.

    grouping, calls   which call is each record of?
    sides             which requests are the dialogue, and which only run beside it?
    change, steps     what does each of those add to the one before, and was its reply heard?
    timeline          when did the caller speak? That cuts the call into turns
    hearing           when was the agent heard? That gives a turn's silences
    verdict           was it on time?
    spans             what was running during each silence?
    judge             one frozen `Turn`, which everything else only reads
    hindsight         the fields of each record that follow from its turn
    live, auditor     the same as calls go on, and when a turn has settled
    filter            choosing among judged turns

Stronger evidence always overrules weaker: the agent's timings, then what happened on the wire, then the shape of the
prompts. docs/internals/rules.md gives the rules in words.
"""
