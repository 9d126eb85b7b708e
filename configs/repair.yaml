# What repairs a pretrained model's recall? Four ways to fine-tune it, each on 10,240 tokens in all, beside the model as it is.
task: {probe: key_value, context_length: 1024}
model: {pretrained: HuggingFaceTB/SmolLM2-135M, lora: 8}
train: {rows: decoys, context_length: 256, steps: 40, batch_size: 1, learning_rate: 3e-4, precision: bf16}
eval: {examples: 12, seed: 2}
variants:
  base: {train.steps: 0, sweep.seed: [0]}
  near-only: {train.rows: near}
  decoys: {}
  decoys+skips: {model.positions: skip, model.position_options: {max_jump: 1024, max_position: 4096}}
  full-length: {train.context_length: 1024, train.steps: 10, train.warmup_steps: 2}
sweep:
  task.probe: [key_value, code]
  seed: [0, 1, 2]
