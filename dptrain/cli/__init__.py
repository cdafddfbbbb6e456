"""The command line: the only importer of Hydra's runtime and of rich.

main.py is the entry point. If the first word is in the table of commands.py, it runs that sub-command:

    training_commands.py  resume, tune, audit
    model_commands.py     evaluate, predict, explain, generate
    sharing_commands.py   export, report
    budget_commands.py    epsilon, budget

Any other line trains, as a Hydra application (application.py), which starts each run through launch.py.
A command checks what it can before it imports torch, so that a mistake is answered at once.
"""
