#!/usr/bin/env bash
# The multi-image scores of docs/benchmarks.md. Run it in an empty folder. It takes hours on a processor.
#
#     benchmarks/multi_scores.sh DATA
#
# DATA is as for scores.sh.
set -euo pipefail
here=$(dirname "$0") data=$1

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

lookonce import boxes --objects "$data"/objects/ram_grounded_train2014.jsonl.gz --objects "$data"/objects/ram_grounded_val2014.jsonl.gz
for kind in random hard; do
    for split in train val; do
        lookonce multi build boxes --questions "$data"/okvqa/OpenEnded_mscoco_${split}2014_questions.json \
            --annotations "$data"/okvqa/mscoco_${split}2014_annotations.json* --distractors $kind --out okvqa-$kind-$split.jsonl
    done
done
scored() {
    lookonce multi predict "$1" --set "okvqa-$2-val.jsonl" --out "$1-$2.json"
    lookonce multi score "$1-$2.json" --set "okvqa-$2-val.jsonl"
}
lookonce multi train boxes --set okvqa-random-train.jsonl --out text --model google/flan-t5-small
scored text random
scored text hard
lookonce predict text/reader --questions "$data"/okvqa/OpenEnded_mscoco_val2014_questions.json --out told.json
lookonce score told.json --annotations "$data"/okvqa/mscoco_val2014_annotations.json*
lookonce multi train boxes --set okvqa-hard-train.jsonl --out blind --blind question --epochs 1
scored blind hard
