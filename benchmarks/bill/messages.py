"""Banking77's test messages (PolyAI; Casanueva et al., 2020; CC BY 4.0), with a model's answers.

FANFOLD_BANKING77 names a CSV file with the columns `text` and `gpt_a`, which is a recorded run of a
GPT model from stoyian/OCaTS (MIT).
"""

import csv
import os
import random
from itertools import count, islice
from pathlib import Path

VARIABLE = "FANFOLD_BANKING77"


def load(size=None):
    """Each message's text and answer. Past the file's end they come again, with a number added."""
    with Path(os.environ[VARIABLE]).open(encoding="utf-8", newline="") as file:
        rows = [(row["text"], row["gpt_a"]) for row in csv.DictReader(file)]
    # The file is sorted by label, which would hide an answer that was given to its neighbour.
    random.Random(0).shuffle(rows)
    endless = ((f"{text} #{n}" if n else text, label) for n in count() for text, label in rows)
    return list(islice(endless, size or len(rows)))
