# A pre-trained causal language model, for objective=causal_lm; needs the `text` extra. See docs/how-to/language-models.md.
kind: hf_lm
name: distilbert/distilgpt2  # a repository on the Hugging Face hub, or a folder
tune: lora  # what trains: lora (adapters on the linear layers of the blocks), bias or all
rank: null  # of the adapters under tune=lora; null is 32
max_tokens: null  # longer rows are cut, with a note; null is the model's own limit, and 1024 at most
checkpointing: false  # run each block again in the backward pass: less memory, and more time
weights: null  # start from these: a finished run, or a .safetensors or .pt file of this model's state_dict
freeze: null  # patterns of parameter names that do not train, such as ['*wte*']
suggests:  # defaults for train and optimizer, by what trains
  epochs: 3  # passes over the data
  batch_size: null  # an eighth of the data, 1024 at most
  schedule: linear  # the rate falls to 0, which averages the noise of the last steps
  adam_momentum: 0.5  # at 0.9, a short run would rest on its first few gradients and their noise
  sgd_lr: ${.${..tune}.sgd_lr}  # from the line of model.tune below
  adam_lr: ${.${..tune}.adam_lr}  # likewise from below
  lora: {sgd_lr: 0.3, adam_lr: 0.008}  # docs/figures.md says how the rates were chosen
  bias: {sgd_lr: 0.3, adam_lr: 0.01}  # likewise
  all: {sgd_lr: 0.1, adam_lr: 0.003}  # likewise
  head: ${.lora}  # so that this mode, which a language model lacks, is refused by name
