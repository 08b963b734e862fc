"""Recognising attention, softmax(scale · q·kᵀ + mask) · v, however an exporter has spelt it.

    blocks.py      finds a product, a softmax and a product in the graph, with only pointwise nodes and views between
    scores.py      reads the expression between the first product and the softmax as a scale and a mask
    recognition.py finds the heads from the operands' strides, when the second product is lowered
    step.py        makes the step, for those and for ONNX's Attention operator
    projections.py joins the products that make q, k and v, once all steps are known
    layers.py      lists the attentions alone, for `tuner run` without --whole

A block is first lowered as it is written. Where the second product then turns out to end an attention, it gives the
result of an `attention` step instead, and the steps before it are dropped, since nothing reads them.
"""
