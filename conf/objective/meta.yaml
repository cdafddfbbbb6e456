# Implicit MAML: learn a start that adapts to a new task from a few rows. A task is the unit (docs/how-to/meta-learning.md).
kind: meta

ways: null  # classes in a task; null is 5. With dataset.user a task is a person, and has all the classes
shots: 5  # support rows of each class, on which a task adapts; a person gives half of their rows at most
queries: null  # further rows of each class, which score the adapted model; null is as many as shots
test_classes: null  # names or patterns of held-out classes; null: those only in the test set, else the last 30%
train_classes: null  # names or patterns of the classes to train on; null is all the others
episodes: null  # draw this many overlapping tasks (needs noise=none); null cuts the rows into disjoint tasks
rotate: false  # turn each class of a training task by its own multiple of 90 degrees
test_tasks: 600  # the length of the stored list of test tasks

inner_steps: 3  # gradient steps that adapt to a task
inner_lr: 0.15  # their size
proximal: 1.5  # lambda: the pull back to the start during those steps
head: auto  # the last layer starts each task at zero, or learned; auto learns it only with dataset.user
first_order: false  # take the query gradient as the meta-gradient, and skip the solve
cg_steps: 2  # most conjugate-gradient steps on ((1 + cg_damping) I + H / lambda) x = g
cg_damping: 0.0  # raise it where the support loss curves downwards
cg_tolerance: 1.0e-3  # the solve stops at this residual, relative to g

kernel_budget: 1.0  # the share of convolution kernels to keep; 1 does not prune
prune_start: 0.1  # the share of the steps after which gates begin to select kernels
prune_end: 0.5  # the share of the steps after which the selection is fixed, within the budget
budget_penalty: 1.0  # the weight that (share kept - kernel_budget)^2 reaches at prune_end
gate_l1: 1.0e-3  # the weight of the gates' mean absolute value
gate_scale: 0.2  # how fast gates move, relative to weights; a gate starts between 0 and 1
