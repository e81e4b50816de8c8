"""Counts words in a causally consistent session, and reads them by an exhaust cursor if it can."""

import sys

from bson import Code
from pymongo import CursorType, MongoClient

client = MongoClient(sys.argv[1], compressors="zlib")
db = client.get_default_database()
with client.start_session(causal_consistency=True) as session:
    db.command(
        "mapReduce",
        "in",
        map=Code("function () { this.x.split(' ').forEach((word) => emit(word, 1)); }"),
        reduce=Code("function (word, counts) { return Array.sum(counts); }"),
        out="counts",
        session=session,
    )
    kind = CursorType.NON_TAILABLE if client.is_mongos else CursorType.EXHAUST
    for row in db.counts.find(sort=[("_id", 1)], batch_size=2, cursor_type=kind, session=session):
        print(row["_id"], int(row["value"]))
