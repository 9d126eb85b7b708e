# The recipe of `cure-repeats` with windows of 16, on the paper's two stream tasks.
model: {encoding: rope/rope/forgetting, window: [16, 16, 0], convolution: [8, 8, 0], num_hidden_layers: 3, intermediate_size: 128}
train: {distances: 15-25, steps: 3500, batch_size: 4, optimizer: soap, learning_rate: 3e-3, gate_penalty: 4e-4, attention_noise: 3}
task: {context_length: 256}
eval: {distances: [1, 5, 10, 20, 30, 50, 75, 100, 150, 200], tuned_on: 0-100, examples: 128, seed: 6}
seed: 20
sweep:
  task.name: [stream_copy, stream_selective_copy]
