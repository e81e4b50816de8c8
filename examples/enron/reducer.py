#!/usr/bin/env python3
"""Adds up the counts of each pair. Its output has the shape of its input, so it is also the combiner."""

import json
import sys
from itertools import groupby
from operator import itemgetter

for pair, documents in groupby(map(json.loads, sys.stdin), itemgetter("_id")):
    print(json.dumps({"_id": pair, "count": sum(document["count"] for document in documents)}))
