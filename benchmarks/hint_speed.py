"""Times hints once their sentence vectors are cached, then for ten times the questions, and beside LanceDB's search.

python benchmarks/hint_speed.py STORE TRAIN_QUESTIONS TRAIN_ANNOTATIONS TEST_QUESTIONS
"""

import sys
import tempfile

import common
import lancedb
import numpy as np
import polars as pl

from lookonce.store import Store
from lookonce.store.neighbours import nearest
from lookonce.store.question_files import read_questions
from lookonce.train.dataset import read_labelled
from lookonce.train.features import choose_sets, read_features
from lookonce.train.hints import KEY, HintPool, with_keys
from lookonce.train.sentences import SentenceEncoder
from lookonce.train.settings import PromptOptions

store, options, encoder = Store.open(sys.argv[1]), PromptOptions(captions=False), SentenceEncoder.named(None)
trained = read_labelled(store, *sys.argv[2:4])
asked = pl.concat([trained, store.identify_images(read_questions(sys.argv[4]))], how="diagonal")
features = read_features(store, choose_sets(store, options, ()), asked)
keyed = with_keys(asked, features, store, encoder)


def hint(rows):
    HintPool.of(rows.filter(pl.col("answers").is_not_null()), 0).hinted(rows, features, options.hints)


reading = common.seconds(lambda: with_keys(asked, features, Store.open(store.path), encoder))
once = common.seconds(lambda: hint(keyed))
print(f"{len(asked):,} questions: {reading + once:.1f} s, of which reading the vectors {reading:.1f} s")

random, keys = np.random.default_rng(0), keyed[KEY].to_numpy().astype(np.float32)
shaken = (pl.Series(KEY, (keys + random.normal(0, 0.02, keys.shape)).astype(np.float16)) for _ in range(10))
many = pl.concat(keyed.with_columns(each, pl.col("image_id") + 10**7 * copy) for copy, each in enumerate(shaken))
tenfold = common.seconds(lambda: hint(many))
rows = many.filter(pl.col("answers").is_not_null())[KEY].to_numpy().astype(np.float32)
queries = keys[-500:]
found = nearest(rows, np.zeros(len(rows)), queries, np.ones(len(queries)), 40)[0]
recall = (found[:, :, None] == np.argsort(-queries @ rows.T)[:, None, :40]).any(2).mean()
print(f"ten shaken copies of each: {tenfold:.1f} s ({tenfold / once:.1f}x the search alone), recall@40 {recall:.2f}")

with tempfile.TemporaryDirectory() as folder:
    table = lancedb.connect(folder).create_table("pool", pl.DataFrame({"vector": keys[: len(trained)]}).to_arrow())
    for way in ("without an index", "with an index"):
        search = table.search(list(queries)).distance_type("dot").select(["_distance"]).with_row_id(True).limit(40)
        print(f"LanceDB {way}: {common.seconds(search.to_arrow) * len(asked) / len(queries):.0f} s at this rate")
        table.create_index("vector", config=lancedb.index.IvfSq(distance_type="dot", num_partitions=32))
