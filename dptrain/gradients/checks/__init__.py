"""The checks of a model before training, and the choices of an engine and a chunk size.

Synthetic rows make every choice here, so the choices and the notes on them reveal nothing about the data.

    batchnorm.py        Replaces or freezes the layers that mix rows.
    inspection.py       Refuses a model that stores its inputs, or that lets one row depend on another.
    engine_choice.py    Takes the first engine that runs the model and passes the next two checks.
    random_draws.py     Finds random numbers that the units of a chunk would share.
    reference_check.py  Compares an engine's gradients with those of the loop engine.
    advice.py           Finds what in the model's code made an engine fail.
    chunk_size.py       Chooses the memory order, and how many rows an engine takes at once.
    id_inputs.py        Finds which inputs a model takes for ids, and how large its tables are.
    trials.py           Lets a model fail on a GPU with an error that can be caught.
"""
