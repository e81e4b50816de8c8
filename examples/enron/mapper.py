#!/usr/bin/env python3
"""Writes a count of 1 for each sender and recipient of each message."""

import json
import sys

for line in sys.stdin:
    headers = json.loads(line)["headers"]
    if "To" not in headers:
        print("reporter:counter:enron,without recipient,1", file=sys.stderr)
        continue
    for recipient in filter(None, map(str.strip, headers["To"].split(","))):
        print(json.dumps({"_id": {"f": headers["From"], "t": recipient}, "count": 1}))
