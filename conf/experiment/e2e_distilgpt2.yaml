# @package _global_
# The E2E restaurant descriptions, with the recipe of Li et al. 2022 (arXiv:2110.05679). It is meant for a GPU.
# Give it dataset.path=trainset.csv dataset.test_path=devset.csv; docs/figures.md says where they are from.
defaults:
  - override /dataset: text
  - override /model: hf_lm
  - override /objective: causal_lm
  - override /optimizer: adam

dataset:
  prompt: mr  # the facts about a restaurant
  text: ref  # a person's description of it

model:
  name: distilbert/distilgpt2  # 82 million weights
  tune: all  # with the output layer still tied to the embeddings
  max_tokens: 100  # prompt and completion together

clip:
  norm: 0.1  # so nearly every example is clipped

privacy:
  epsilon: 3  # their BLEU is 59.6 here, and 62.1 at 8
  delta: 8.0e-6  # as published

train:
  epochs: 10  # 411 steps
  batch_size: 1024  # expected examples a step

optimizer:
  lr: 0.002  # as published
  schedule: constant  # likewise
  momentum: 0.9  # Adam's usual beta1
