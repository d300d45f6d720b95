ORACLES = {
    "check_rows": lambda numbers, rows: numbers,
    "check_variances": lambda x: x,
    "clip_index": lambda x, size: x.long().clamp(0, size - 1),
}
