# Stochastic gradient descent with momentum.
kind: sgd
lr: ${suggested:sgd_lr}  # the learning rate; a clipped gradient's size follows clip.norm, so this should too
momentum: 0.9  # 0 for none
weight_decay: 0.0  # the L2 penalty
schedule: ${oc.select:model.suggests.schedule,constant}  # constant, or cosine or linear down to 0
warmup_steps: 0  # steps over which the rate first rises
