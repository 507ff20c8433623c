#!/usr/bin/env bash
# The text route's scores in docs/benchmarks.md. Run it in an empty folder. It takes over an hour on one core.
#
#     benchmarks/text_route_scores.sh DATA
#
# DATA is as for scores.sh.
set -euo pipefail
data=$1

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
