"""Which elements a piece of a tensor depends on, and which it affects.

`rules` says once, for each primitive, how its result reads its inputs, as a few `moves`. Masks travel through these
moves in both directions (`dependence`), and so do formulas (`expressions`).
"""
