"""Views agree with numpy, and tensors that are alive together never share memory."""

import itertools
import math

import numpy as np

from tuner.model.lowering.views import View, merged_shape
from tuner.model.memory import Life, assign_slots
from tuner.model.steps import Tensor

OUTSIDE = -1


def places_of(view):
    """Return the place in its tensor of each of a view's elements."""
    places = np.full(view.shape, OUTSIDE)
    for index in itertools.product(*itertools.starmap(range, view.bounds)):
        places[index] = view.offset + np.dot(index, view.strides)
    return places


def random_shape(rng, size):
    shape = []
    for _ in range(rng.integers(4)):
        shape.append(int(rng.choice([each for each in range(1, size + 1) if size % each == 0])))
        size //= shape[-1]
    return (*shape, size)


def change_both(rng, view, array):
    """Make one random change to a view, and the same one to the array that it stands for."""
    match rng.integers(5):
        case 0:
            order = rng.permutation(array.ndim).tolist()
            return view.permuted(order), array.transpose(order)
        case 1:
            shape = (*[2] * (array.ndim < 3), *(int(rng.integers(1, 3)) if size == 1 else size for size in array.shape))
            return view.broadcast(shape), np.broadcast_to(array, shape)
        case 2 if not view.window:
            slices = [slice(int(rng.integers(size)), None, int(rng.choice([1, 1, 2, -1, -2]))) for size in array.shape]
            ranges = [range(size)[each] for size, each in zip(array.shape, slices, strict=True)]
            return view.sliced(ranges), array[tuple(slices)]
        case 3 if not view.window:
            widths = rng.integers(0, 2, (array.ndim, 2))
            padded = np.pad(array, widths, constant_values=OUTSIDE)
            return view.placed(padded.shape, widths[:, 0].tolist()), padded

    shape = random_shape(rng, array.size)
    reshaped = view.reshaped(shape)
    if not view.window:  # numpy copies only where no strides will do.
        base = np.arange(view.tensor.size)
        strided = np.lib.stride_tricks.as_strided(base[view.offset :], view.shape, np.multiply(view.strides, 8))
        assert (reshaped is not None) == np.shares_memory(strided.reshape(shape), base)
    return (reshaped, array.reshape(shape)) if reshaped else (view, array)


def test_chains_of_views_show_what_numpy_does():
    rng = np.random.default_rng(0)
    for _ in range(150):
        shape = random_shape(rng, int(rng.choice([1, 12, 24, 36])))
        array = np.arange(math.prod(shape)).reshape(shape)
        view = View.dense(Tensor("x", "int64", array.size), shape)
        for _ in range(5):
            view, array = change_both(rng, view, array)
            np.testing.assert_array_equal(places_of(view), array, strict=True)

        np.testing.assert_array_equal(places_of(view.reshaped(merged_shape([view]))).ravel(), array.ravel())
        if view.is_dense(range(array.ndim)):
            np.testing.assert_array_equal(array.ravel(), np.arange(array.size))


def test_tensors_fit_their_slots_and_never_meet_there():
    rng = np.random.default_rng(0)
    for count in range(60):
        lives = {key: Life(int(rng.integers(1, 100)), *sorted(rng.integers(0, 30, 2))) for key in range(count)}
        slots, slot_bytes = assign_slots(lives)

        assert all(life.nbytes <= slot_bytes[slots[key]] for key, life in lives.items())
        for step in range(30):
            taken = [slots[key] for key, life in lives.items() if life.first <= step <= life.last]
            assert len(taken) == len(set(taken))


def test_a_chain_needs_two_slots():
    assert assign_slots({step: Life(100 - step, step, step + 1) for step in range(20)})[1] == [100, 99]
