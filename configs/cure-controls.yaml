# The recipe of `cure` with one thing changed at a time. Rows have both fillers, unless a variant says otherwise.
task: {name: full_copy, context_length: 256, copy_length: 5, filler: mixed}
model: {encoding: forgetting, hidden_size: 64, num_hidden_layers: 3, num_attention_heads: 4, intermediate_size: 128}
train:
  distances: 15-25
  gate_penalty: 4e-4
  attention_noise: 5
  steps: 1500
  batch_size: 4
  optimizer: soap
  learning_rate: 3e-3
eval: {distances: [0-2, 5-30:5, 40-200:20, largest], tuned_on: 0-100, examples: 128, seed: 4}
variants:
  keyed: {task.name: keyed_copy, train.steps: 3000}  # a harder task, which is slower to learn
  single: {task.layout: single}
  end: {task.layout: end}
  one-distance: {train.distances: 20, sweep.task.name: [full_copy, selective_copy]}
  blank-only: {task.filler: blank}
  no-penalty: {train.gate_penalty: 0}
  no-attention-noise: {train.attention_noise: 0}
sweep:
  seed: [10, 11, 12]
