"""Scores answers that need no model: the commonest training answer, and a person's own, with and without stemming.

python benchmarks/fixed_answers.py TRAIN_ANNOTATIONS TEST_ANNOTATIONS
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from lookonce.evaluate import score
from lookonce.store.disk import write_json
from lookonce.store.question_files import read_annotations
from lookonce.store.text_files import read_records

train, test = sys.argv[1:]
[(commonest, _)] = Counter(answer for row in read_annotations(train).values() for answer in row.answers).most_common(1)
first = {row["question_id"]: row["answers"][0] for row in next(read_records(Path(test))).value["annotations"]}
with tempfile.TemporaryDirectory() as folder:
    for name, field, stem in [
        (f"always {commonest}", None, None),
        ("the first raw answer", "raw_answer", None),
        ("the same with --stem", "raw_answer", train),
        ("its true stem", "answer", None),
    ]:
        rows = [{"question_id": key, "answer": given.get(field, commonest)} for key, given in first.items()]
        write_json(path := Path(folder, "answers.json"), rows)
        print(f"{name}: {score(path, test, stem=stem)['accuracy']:.2f}")
