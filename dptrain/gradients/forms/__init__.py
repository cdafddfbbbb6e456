"""Per-unit gradients in factored forms, whose norms and weighted sums cost less than the full tensors.

Each form implements `UnitGradients` of privacy/contribution.py. Clipping bounds a unit's share of the sum
only if `squared_norms` is not below the square of what `add_to` adds. So a norm that is computed from
factors gets an allowance for rounding, and a form whose norm was taken from written-out numbers adds those
very numbers.

    outer.py             Linear and convolution layers: Outer, Rewritten and InPieces.
    convolved.py         Convolutions whose windows (windows.py) are not copied: Convolved.
    rounded.py           Written out in bfloat16: Rounded.
    scaled.py            Any other form, under the loss scale of float16: Scaled.
    embedding_tables.py  Embedding tables: Lookup, and Tied for one that is also the output layer.
    routed.py            Mixtures of experts: Routed.
    zeros.py             Gradients that are zero, wholly or in part: Zero and Sliced.
    combining.py         Adds up the uses of a parameter, in the cheapest form.
"""
