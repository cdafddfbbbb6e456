# A pre-trained transformer for dataset=text; needs the `text` extra. See docs/how-to/images-and-texts.md.
kind: hf_text
name: distilbert/distilbert-base-uncased  # a repository on the Hugging Face hub, or a folder
tune: head  # what trains: head (features are computed once), bias, lora or all; the head always does
rank: null  # of the adapters under tune=lora; null is 8
max_tokens: 128  # texts are cut or padded to this many tokens
weights: null  # start from these: a finished run, or a .safetensors or .pt file of this model's state_dict
freeze: null  # patterns of parameter names that do not train, such as ['*embeddings*']
suggests:  # defaults for train and optimizer, by what trains
  epochs: ${.${..tune}.epochs}  # from the line of model.tune below
  batch_size: null  # an eighth of the data, 1024 at most
  sgd_lr: ${.${..tune}.sgd_lr}  # likewise from below
  adam_lr: ${.${..tune}.adam_lr}  # likewise from below
  head: {epochs: 40, sgd_lr: 0.3, adam_lr: 0.01}  # steps on stored features are cheap
  bias: {epochs: 5, sgd_lr: 0.3, adam_lr: 0.009}  # docs/figures.md says how the rates were chosen
  lora: {epochs: 5, sgd_lr: 0.1, adam_lr: 0.006}  # likewise
  all: {epochs: 5, sgd_lr: 0.03, adam_lr: 0.0018}  # likewise
