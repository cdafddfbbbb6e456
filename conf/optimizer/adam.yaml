# Adam.
kind: adam
lr: ${suggested:adam_lr}  # the learning rate
momentum: ${oc.select:model.suggests.adam_momentum,0.9}  # beta1
beta2: 0.999  # the decay of the second moment
weight_decay: 0.0  # the L2 penalty
shrinkage: ${oc.select:model.suggests.shrinkage,0.0}  # a further L2 penalty, which fades as the noise does
schedule: ${oc.select:model.suggests.schedule,constant}  # constant, or cosine or linear down to 0
warmup_steps: 0  # steps over which the rate first rises
