"""Turning a model's graph into steps.

    graph --units.py--> units: layers with their epilogues, norms, and single nodes, without what is constant or unused
          --graphs.py-> each unit's outputs as values, by its function in operators/ or by layers.py
          --builder.py--> steps
          --attention/projections.py, residuals.py--> fewer steps, where products can do more
          --joins.py--> the same steps, without the copies of the Concats whose parts can be written in place

A *value* (values.py) is a tensor of the model that need not be in memory yet: an expression over strided *views*
(views.py) of tensors that are. Elementwise nodes only extend the expression, and nodes that move data only change the
views, so neither makes a step. A step is made when something needs the value in memory, in the order of axes that it
wants. That one rule fuses chains, removes copies and chooses layouts: a convolution asks for nhwc and gives a view of
nhwc, so conversions are left only at the model's ends.
"""
