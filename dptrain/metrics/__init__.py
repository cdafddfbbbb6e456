"""How well a model does: exactly, for rows that are public, and with noise, for those that are protected.

    exact/            metrics without noise, for public test rows and for `dptrain evaluate`
    row_results.py    runs the model on protected rows, so that no row has a say in another's results
    sampled_units.py  chooses the units that it runs, where they are very many
    noised/           turns those results into noised test metrics, through a Tally
    calibration/      turns the training rows' results into a calibration, through a Tally

An auditor needs to read the last four. The other modules release nothing: where the rows are protected, they
get only numbers that have their noise.
"""
