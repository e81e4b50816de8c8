DEFINE count_by(rows, field) RETURNS counts {
    groups = GROUP $rows BY $field;
    $counts = FOREACH groups GENERATE group, COUNT_STAR($rows) AS n;
};
DEFINE halves(rows, edge) RETURNS low, high {
    $low = FILTER $rows BY id <= $edge;
    $high = FILTER $rows BY id > $edge;
};
