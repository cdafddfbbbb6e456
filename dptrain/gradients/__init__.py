"""Engines, which turn a chunk of units into one gradient for each unit.

A unit is what the guarantee protects: a row, or a person with all their rows. `privacy/` clips each unit's
gradient, sums them and adds noise. It relies on this package for two things:

    A unit's gradient depends on that unit's rows and on the weights, and on nothing else.
    The norm that is reported for a gradient is not below the norm of what is then added to the sum.

To check both, read the files in this order.

1. What is computed.
    engine.py           The interface, and `UnitLoss`, the function that every engine differentiates.
    loop_engine.py      The reference: one ordinary backward pass for each unit.
    cutting.py          Cuts a step's units into chunks, and decides from each unit alone how to divide it.
    chunks.py           Runs an engine on the chunks, and puts together a unit that comes in parts.
    failures.py         A unit that raises an error adds zero, and the run goes on.
    out_of_memory.py    A lack of memory drops no unit: the same batch is summed again, in smaller chunks.
2. What keeps one unit from reaching another, in every engine.
    isolation.py        Undoes what the model or the loss writes to itself.
    parameter_copies.py Does so for weights, where no engine stands in for them.
    lookups.py          Keeps an id within its own table. index_bounds.py does so for other indices on a GPU.
    precision.py        Keeps norms and sums in float32, and the loss scale fixed.
    training_mode.py    Keeps layers from storing statistics of the rows, with spectral.py.
3. The engines that run a whole chunk at once, under torch.vmap.
    vmap_engine.py      vmap over torch.func.grad.
    batchable.py        Does what vmap refuses in ways that it accepts, without leaving vmap.
    stacked.py          `on_all_units`, the only way out of vmap. Each caller must keep the units apart.
    fast_engine.py      The default engine. layer_calls.py hands each call of a layer to its rule.
    rules/              How each kind of layer runs on all the units, and yields each unit's gradient.
    recomputation.py    Activation checkpointing, whose second pass is under vmap too.
    forms/              Gradients that are kept as factors, with their norms and weighted sums.
    products.py         The matrix products behind them, and how much those round in 16 bits.
    replay/             Repeats an engine's operations without its Python code.
4. What is checked before training, on synthetic rows: checks/.

The remaining files decide nothing about privacy. checks/chunk_size.py is about speed,
cudnn.py and checks/trials.py make a GPU behave as a CPU does, and checks/advice.py explains errors.
"""
