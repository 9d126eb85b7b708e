# Does a model learn `full_copy` at distances that it saw only in `selective_copy`? Its control trains on `full_copy` alone.
task: {name: full_copy, context_length: 128, copy_length: 4}
model: {hidden_size: 64, num_hidden_layers: 2, num_attention_heads: 4, intermediate_size: 128}
train: {distances: 10-12, steps: 1200, optimizer: soap, learning_rate: 3e-3}
eval: {distances: 0-116:2, examples: 128}
variants: # twice the rows give `full_copy` the very rows that it gets alone
  alone: {train.batch_size: 2}
  near: {train.batch_size: 4, train.mix: {selective_copy: 16-26}}
  far: {train.batch_size: 4, train.mix: {selective_copy: 60-70}}
sweep:
  model.encoding: [rope, alibi]
  seed: [0, 1, 2]
