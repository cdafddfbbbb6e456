"""Replaying the fast engine's operations, without the Python code that chose them.

Most of a small call's time is not arithmetic: it is the model's layers, vmap, autograd and the engine's
rules, which all decide the same thing each time. So that is written down once for each shape of row.

    recording.py         Lists the operations of one call. It only ever sees rows of zeros.
    program.py           Turns two recordings, of two and three units, into a function for any number.
    watching.py          Notices when anything changes that the model's Python code could read.
    replaying_engine.py  Decides when to replay, and compares a program with the engine before it trusts it.

Clipping does not rely on any of this. A program returns each unit's gradients in the engine's own forms, and
their norms and weighted sums are computed afterwards, as always. It keeps units apart because its operations
are those that vmap chose, and it holds nothing of any real row.
"""
