"""Choosing a few configs for a range of sizes, and the thresholds between them. Pure logic.

    size     1 ............................................ 4096
    probes   o     o     o     o     o     o     o     o     o      sizes.py    where configs are timed
    anchors  1     2     1     2     1     2     1     2     1                  the pass that seeks new ones at each
    steps                         o  ooo o   o o   o o   o o        steps.py    further sizes, where the time rises
    cells    ||| | | | | | | | | | | | | | | | | | | | | | | |      cells.py    narrow boxes, each with a weight
    losses   each config's slowness in each cell, from the probes   losses.py   and which times are still in doubt
    pieces   [ A ][     B      ][   A   ][         C         ]      choice.py   the configs, and the cells of each

A *size* here is a tuple, with a number for each ranged field. A *loss* is a config's time over the best time at that
size, less 1. `tuning/ranged/` does the measuring.
"""
