# Adam with the noise's known variance taken out of its second moment.
kind: adam_bc
lr: ${suggested:adam_lr}  # the learning rate
momentum: ${oc.select:model.suggests.adam_momentum,0.9}  # beta1
beta2: 0.999  # the decay of the second moment
floor: 0.25  # the least second moment, as a share of the noise's variance
weight_decay: 0.0  # decoupled, as in adamw
schedule: ${oc.select:model.suggests.schedule,constant}  # constant, or cosine or linear down to 0
warmup_steps: 0  # steps over which the rate first rises
