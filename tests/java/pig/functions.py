# ruff: noqa: F821
# Pig defines outputSchema before it runs this file in Jython.


@outputSchema("pairs:{(name:chararray, total:long)}")
def totals(rows):
    return [(row[0], sum(other[2] or 0 for other in rows)) for row in rows[:1]]


@outputSchema("half:double")
def half(number):
    return None if number is None else number / 2.0
