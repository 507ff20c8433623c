#!/usr/bin/env bash
# The attention model's figures in docs/benchmarks.md. Run it in an empty folder. It takes over an hour on one core.
set -euo pipefail
here=$(dirname "$0")

python "$here/scenes.py" scenes
lookonce precompute grids --images scenes/images --grid resnet --captioner none --detector none --vectors none
for kind in foreign random hard; do
    grid=attention_default pool=()
    for split in train test; do
        [[ $kind == foreign ]] && grid=attention_losses pool=(--pool scenes/images/pool --split $split)
        lookonce multi build grids --questions scenes/${split}_questions.jsonl --distractors $kind "${pool[@]}" --out $kind-$split.jsonl
    done
    lookonce multi sweep grids "$here/$grid.toml" --set $kind-train.jsonl --test-set $kind-test.jsonl --out $kind
    lookonce report $kind --out $kind.md
done
python "$here/grid_speed.py" grids random-test.jsonl
