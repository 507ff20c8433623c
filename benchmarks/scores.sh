#!/usr/bin/env bash
# The scores of docs/benchmarks.md. Run it in an empty folder. It takes hours on a processor.
#
#     benchmarks/scores.sh DATA
#
# DATA has okvqa/ and aokvqa/ with the datasets' files, and objects/ and captions/ with the published features.
set -euo pipefail
data=$1
train=(--questions "$data"/okvqa/OpenEnded_mscoco_train2014_questions.json --annotations "$data"/okvqa/mscoco_train2014_annotations.json*)
test_questions=$data/okvqa/OpenEnded_mscoco_val2014_questions.json
small=(--model google/flan-t5-small)

lookonce import store --objects "$data"/objects/ram_grounded_train2014.jsonl.gz --objects "$data"/objects/ram_grounded_val2014.jsonl.gz \
    --captions "$data"/captions/instructblip_question_aware_train2014.json.gz \
    --captions "$data"/captions/instructblip_question_aware_val2014.json.gz --caption-ids question

scored() {
    time lookonce train store "${train[@]}" --out "$@"
    for count in 1 5; do
        lookonce predict "$1" --questions "$test_questions" --out "$1-$count.json" --overwrite --candidates $count
        lookonce score "$1-$count.json" --annotations "$data"/okvqa/mscoco_val2014_annotations.json*
    done
}
for seed in 0 1 2; do
    scored default-$seed "${small[@]}" --no-captions --seed $seed
done
scored base-boxes --no-captions --epochs 0.5 --holdout 0
scored base-captions --max-tokens 80 --epochs 0.5 --holdout 0
scored no-hints "${small[@]}" --no-captions --hints 0
scored thesis "${small[@]}" --no-captions --preset thesis --steps 4000
scored captions "${small[@]}" --preset thesis --epochs 1
scored bert --model google-bert/bert-base-uncased --no-captions --hints 0 --top-k 5 --epochs 1

lookonce import aokvqa --captions "$data"/aokvqa/vinvl_captions_train.tsv --captions "$data"/aokvqa/vinvl_captions_val.tsv
lookonce train aokvqa --questions "$data"/aokvqa/aokvqa_v1p0_train.json* --out aok "${small[@]}" --hints 0 --epochs 1 --skip-uncovered
lookonce predict aok --questions "$data"/aokvqa/aokvqa_v1p0_val.json* --out aok.json --overwrite --candidates 1
lookonce score aok.json --annotations "$data"/aokvqa/aokvqa_v1p0_val.json*
