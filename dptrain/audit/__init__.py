"""`dptrain audit`: an attack on the real mechanism, which gives a lower bound on epsilon.

attack.py runs the audit. canaries.py has the model and the rows that stand in for the user's, and the
attacker who scores them. lower_bound.py turns those scores into the bound.
"""
