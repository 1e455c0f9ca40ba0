#!/bin/sh
# RoadSceneVQA's Tables 5 to 7. A rerun resumes.
#
#     roadvqa teach --dataset train.jsonl --out taught.jsonl --detector default --detail low
#     examples/ablation/run.sh taught.jsonl test.jsonl runs/ablation
set -eu
taught=${1:?give TAUGHT TEST OUT} test=${2:?give TAUGHT TEST OUT} out=${3:?give TAUGHT TEST OUT}
common=$(dirname "$0")/common.toml
model=${MODEL:-HuggingFaceTB/SmolVLM-256M-Instruct}

score() {
  name=$1
  shift
  roadvqa eval --dataset "$test" --out "$out/test/$name" --score-options --feature-cache "$out/features" "$@" >&2
}

row() {
  name=$1
  shift
  roadvqa train --dataset "$taught" --out "$out/adapters/$name" --model "$model" --detail low --config "$common" \
    --feature-cache "$out/features" "$@" >&2
  score "$name" --adapter "$out/adapters/$name"
}

table() {
  printf '\nTable %s\n' "$1"
  shift
  for name; do
    set -- "$@" "$out/test/$name"
    shift
  done
  roadvqa eval compare "$@"
}

score untuned --model "$model" --detail low
row lora --set fusion.method=concat --set adcot.reasoning=0 --set adcot.conclusive_answer=false
row caf --set adcot.reasoning=0 --set adcot.conclusive_answer=false
row adcot --set fusion.method=concat
row both
table 5 lora untuned caf adcot both

row softmax --set fusion.method=softmax
row linformer --set fusion.method=linformer
row image-as-query --set fusion.method=image_as_query
row replace --set fusion.wiring=replace
table 6 adcot both softmax linformer image-as-query replace

row question-only --set adcot.reasoning=0
row ground-truth-only --set adcot.conclusive_answer=false
row conclusive-answer-only --set adcot.ground_truth=false
table 7 both question-only ground-truth-only conclusive-answer-only
