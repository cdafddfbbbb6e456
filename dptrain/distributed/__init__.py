"""Training in several processes, which are called ranks.

    ranks.py   What the ranks do together: sums, broadcasts, and noticing that one of them has gone.
    shards.py  Divides a model's weights over the ranks, for train.shard=true.

Both only move tensors. Which units a rank takes, and which rank adds which noise, is decided in `privacy/`.
"""
