"""The one path from new rows to predictions.

`tables` makes a frame of the user's input, and `new_rows` reads it under `offset`, `outside` (see
`ranges`) and `unseen` (see `levels`). `model` gives the fit's outputs on those rows, and warns.
`predict` and `errors` are the commands, which apply any `priors` and `costs`. Scores and margins
start from the same `model`.
"""
