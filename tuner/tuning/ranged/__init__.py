"""Tuning a problem over a range of sizes. `search/ranges/` makes the choices, and has the words.

Each size that is measured is an ordinary problem, with its own `TrialData`, `TrialLog` and `Evaluator`. Their trials
all go into one tuning, the ranged problem's. The parts import one way, from the top of this list down:

    tuning.py       the order of the work
    entry.py        the table's entry
    settling.py     choosing, confirming and checking, until one choice has passed it all
    confirming.py   timing the chosen configs and their rivals side by side
    searching.py    finding configs at the anchors, and timing them at the other probes
    serving.py      which configs may serve which sizes, and the best choice of them
    legal_paths.py  conditions that a table can hold, in the place of rules that are functions
    trials.py       the ordinary problems, and all that their trials have shown
    typical_outputs.py  the scale by which a sum is judged where it cancels by chance
"""
