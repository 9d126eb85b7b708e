# The recipe of cure-latest beside RoPE and ALiBi of the same size. run.sh gives it each task in turn.
task: {context_length: 2640}
model: {num_hidden_layers: 3, intermediate_size: 128}
train: {distances: 15-25, batch_size: 16, optimizer: soap}
eval: {distances: [20, 250, 2500], examples: 64, seed: 9}
variants:
  latest: {model: {encoding: rope/rope/latest, window: [8, 8, 0]}, train.attention_noise: 4}
  rope: {model.encoding: rope}
  alibi: {model.encoding: alibi}
sweep:
  seed: [40, 41, 42]
