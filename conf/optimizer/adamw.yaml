# Adam with decoupled weight decay.
kind: adamw
lr: ${suggested:adam_lr}  # the learning rate
momentum: ${oc.select:model.suggests.adam_momentum,0.9}  # beta1
beta2: 0.999  # the decay of the second moment
weight_decay: 0.01  # each step shrinks the weights by lr times this
schedule: ${oc.select:model.suggests.schedule,constant}  # constant, or cosine or linear down to 0
warmup_steps: 0  # steps over which the rate first rises
