"""Times `prompts` for every ranking, from the question files to the token counts, once the libraries are imported.

python benchmarks/prompt_speed.py STORE QUESTIONS...
"""

import sys
import time

import scipy.sparse  # noqa: F401 (the rankings by similarity would import it while they are timed)

from lookonce.train import prompts
from lookonce.train.tokenizing import Tokenizer, reader_source

store, *files = sys.argv[1:]
Tokenizer(reader_source("google-t5/t5-base"))
for rank in ("confidence", "area", "similarity", "mixed"):
    started = time.perf_counter()
    count = sum(len(prompts(store, file, preset="thesis", rank=rank)) for file in files)
    print(f"{rank}: {count:,} prompts in {time.perf_counter() - started:.2f} s")
