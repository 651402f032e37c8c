"""Training's parts, put together without Spark."""

import numpy as np

import bigops as bo
from bigops.core.columns import pieces
from bigops.core.interpreter import Batch
from bigops.core.leaves import constant
from bigops.training.blocks import Block
from bigops.training.gradients import Gradient
from bigops.training.model import Goal, Learner
from bigops.training.steps import Descent
from bigops.training.tasks import LiveCall
from bigops.training.trainable import Trainable

ROW = bo.Input("row", "int64")


def learner_of(inputs, loss, trainable=None, **options):
    graph = Trainable.of(bo.Graph([*inputs, ROW], {"loss": loss})._signature, trainable)
    *_, row = fed = graph.signature.inputs
    goal = Goal(fed, row, row, graph.signature.outputs["loss"], constant(1.0))
    return Learner(graph, goal, seed=0, freeze=None, **options)


def block_of(learner, columns, size, first=0):
    rows = np.arange(first, first + size)
    return Block(size, Batch(size).run(learner.training.frozen, [*columns, rows]))


def slots_of(learner, blocks, optimizer=None):
    read = [set() for _ in learner.layout.tables]
    for block in blocks:
        for lookup in learner.training.lookups:
            for _, ids in pieces(block.columns[lookup.column], block.size):
                read[lookup.number].update(ids.flat)
    slots = learner.layout.slots(learner.live.initial, [np.array(sorted(ids), int) for ids in read])
    for slot in slots if optimizer else ():
        slot.state = optimizer.start(slot.weights)
    return slots


def results_of(learner, block, epoch=0, slots=None):
    slots, layout = slots or slots_of(learner, [block]), learner.layout
    call = LiveCall(learner.live.objective, learner.training.lookups).open_function()
    return call([*layout.split(slots), np.array(epoch)], slots[len(layout.vectors) :], block)


def gradients_of(learner, block):
    """The summed gradient of each parameter, whole."""
    layout, slots = learner.layout, slots_of(learner, [block])
    slope = Gradient(layout, learner.training.lookups).of(results_of(learner, block), block.size)
    for slot, sums in zip(slots, slope.gradients, strict=True):
        (slot.weights,), slot.ids = sums.arrays, sums.ids
    return layout.arrays(slots, [np.zeros_like(array) for array in learner.live.initial])


def descent_of(learner, optimizer, slots, batch_size, **options):
    lookups = learner.training.lookups
    call = LiveCall(learner.live.objective, lookups)
    return Descent(call, Gradient(learner.layout, lookups), optimizer, slots, batch_size, **options)
