defaults:
  - _self_
  - runtime
  - model: mlp
  - objective: classification
  - clip: global
  - noise: gaussian
  - compress: topk
  - sampler: poisson
  - optimizer: sgd
  - average: none
  - device: auto
  - dataset: digits  # after the others, because a dataset picks its model and optimizer
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

privacy:
  epsilon: null  # the budget; 3 unless noise.multiplier is given. With both, training stops within the budget
  advantage: null  # the budget as the largest attack advantage (true less false positive rate), in place of epsilon
  delta: ${default_delta:${.scope}}  # null takes 1e-5, or 0.1 / (number of units) if that is less; 1e-5 under scope=training
  scope: ${suggested:scope,folder}  # folder covers every file and row. training declares the count, classes, types and test rows public
  account: null  # a file in which all the runs on one dataset share a budget; dptrain budget FILE shows it
  total: null  # the epsilon that the account's runs never pass together; it is fixed when the account is opened
  insecure_seed: null  # a public seed for noise and sampling: repeatable, and NOT private
  insecure_logs: false  # also log raw gradient norms, batch sizes and step times: the logs are then NOT private

train:
  epochs: ${suggested:epochs}  # expected passes over the data; steps = ceil(epochs x size / batch size). null takes 30, or as few as 2 for a large table
  steps: null  # a number of steps, in place of epochs
  batch_size: ${suggested:batch_size}  # expected units a step; null takes an eighth of the data, 1024 at most, or more for a large table
  chunk_size: null  # rows in memory at once; changes speed and memory only. null chooses from the shapes
  microbatches: null  # clip the means of this many random buckets; doubles the sensitivity
  augmentations: null  # average each image's gradient over this many random views before clipping
  crop: null  # pixels by which a view may shift; null takes an eighth of the shorter side
  flip: true  # mirror half of the views left to right
  engine: auto  # auto, fast, vmap or loop; auto takes the first that matches the reference on your model
  shard: false  # divide the weights, the sum, the noise and the optimizer's state over torchrun's ranks
  checkpoint_minutes: 5  # longest time between checkpoints; there is also one each epoch
  tensorboard: false  # also log the metrics for TensorBoard; needs the `tensorboard` extra

seed: 0  # public; drives initialisation only
