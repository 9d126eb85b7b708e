#!/usr/bin/env bash
# Trains every architecture on each task, into results/one-architecture/TASK. Any arguments go to `distgen run`.
set -euo pipefail
study="$(dirname "$0")/study.yaml"
episodes=(task.filler=mixed task.layout=end train.task.layout=single)

run() {
  local task=$1
  shift
  distgen run "$study" "$@" --out "results/one-architecture/$task" "${more[@]}"
  folders+=("results/one-architecture/$task")
}

more=("$@")
folders=()
run full_copy task.name=full_copy "${episodes[@]}" train.context_length=48 train.steps=1200
run selective_copy task.name=selective_copy "${episodes[@]}" train.context_length=48 train.steps=1200
run flip_flop task.name=flip_flop task.history=16 task.layout=end train.task.layout=single train.task.ignores=0.8 \
  'sweep.task.ignores=[0.1,0.8,0.98]' train.context_length=64 train.steps=800 --jobs 1
run keyed_copy task.name=keyed_copy "${episodes[@]}" train.context_length=80 train.steps=2000
run stale task.name=keyed_copy task.stale=3 task.decoys=7 "${episodes[@]}" train.task.stale=2 train.task.decoys=3 \
  train.context_length=96 train.steps=2000
for stream in stream_copy stream_selective_copy; do
  run "$stream" "task.name=$stream" train.context_length=160 train.batch_size=8 train.steps=3000 \
    'variants.latest-16={model: {encoding: rope/rope/latest, window: [16, 16, 0]}, train.attention_noise: 4}'
done
python "$(dirname "$0")/collect.py" "${folders[@]}" > results/one-architecture/results.csv
