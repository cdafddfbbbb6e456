"""Everything that the guarantee rests on. It imports nothing of dptrain but its errors and findings.

A *unit* is what is protected: an example, a person or a task. A *release* is a noised value that depends on
private data. Its *sensitivity* is the most that one unit can move the exact value, and its *multiplier* is
the noise's scale over that sensitivity. Each release has a *charge*, and epsilon follows from the charges.

Read the files in this order.

1. One step of DP-SGD (Abadi et al. 2016):

    step.py           samples a batch, has its gradients released, and charges for that
    sampling.py       which units a step takes, and what the accountant is told of it
    units.py          from sampled units to the sets of rows that are clipped as one
    mechanism.py      clips, sums, adds noise and divides
    clipping.py       the rules that bound each unit's gradient
    contribution.py   what a rule may ask of the gradients; gradients/ implements this
    noise.py          Gaussian, Laplace and correlated noise
    randomness.py     the secret keys and streams behind all sampling and noise
    inverse_cdf.py    from a word of a stream to a value of noise; host_noise.py compiles it for the CPU
    compression.py    sparse updates, by public masks or by post-processing

2. What the steps cost:

    plan.py           ties the noise that is added to the noise that is charged for
    schedule.py       the multiplier of each step
    charge.py         the record of a release's cost
    accounting.py     from charges to epsilon, by privacy-loss distributions
    renyi.py          the same by Renyi divergences, and for several runs together
    tradeoff.py       from charges to the bounds on attacks, and to mu-GDP
    ledger.py         the charges on disk, written before anything that depends on them

3. The releases that are not steps:

    count.py          the number of units, and the choices that follow from it
    statistics.py     Gaussian releases that share one charge
    tally.py          sums and names over rows, with each unit's weight bounded
    looks.py          when the test rows are measured during training

4. Only for runs that use them:

    sharded.py        the mechanism with train.shard=true
    search.py         the private selection of `dptrain tune`; search_plan.py has its plans
    replacement.py    epsilon for replacing a unit, in place of adding or removing one; replacement_loss.py
                      has the loss of one sampled step
    device_noise.py   the noise on a GPU, by the Triton kernel in noise_kernel.py

The rest are helpers: least_noise.py, whose answers the accountant checks, layout.py, stated_digits.py,
transfer.py and whole_numbers.py.
"""
