"""Everything but a training step that spends budget. A release is a noised result that someone may see.

No other package but privacy/ writes to a ledger or an account, or makes the `Statistics` that add noise to a
release. In the order of a run:

    spending.py        the ledger and the account, in which every cost is entered before its result is seen
    survey_release.py  the noised count and the survey, which come before there is a plan
    planning.py        from the settings and that count to the plan, with run_length.py and sampler_choice.py
    committing.py      the preprocessing's statistics, and paying for the whole run
    final_releases.py  the looks during training, the calibration, and the test metrics
    search_release.py  the same for `dptrain tune`, which pays for a secret number of runs at once
    account.py         one budget for many runs, kept in the file of account_file.py
"""
