"""Banking77's test messages (PolyAI; Casanueva et al., 2020; CC BY 4.0), with a model's answers.

FANFOLD_BANKING77 names a CSV file with the columns `text`, `human`, `gpt_a`, `gpt_b` and `gpt_c`.
The last three are recorded runs of GPT models, from stoyian/OCaTS (MIT).
"""

import csv
import os
import random
from itertools import chain, count, islice
from pathlib import Path

VARIABLE = "FANFOLD_BANKING77"


def is_missing(benchmark):
    if not (path := os.environ.get(VARIABLE)):
        print(f"{benchmark} is skipped, because {VARIABLE} does not name the data's file.")
    return not path


def table(size=None, seed=0):
    """Past the file's end, its rows come again with a number added to their text."""
    with Path(os.environ[VARIABLE]).open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    # The file is sorted by label, which would hide an answer that was given to its neighbour.
    random.Random(seed).shuffle(rows)
    again = (row | {"text": f"{row['text']} #{n}"} for n in count(1) for row in rows)
    return list(islice(chain(rows, again), size or len(rows)))


def load(size=None):
    """Each message's text and answer."""
    return [(row["text"], row["gpt_a"]) for row in table(size)]
