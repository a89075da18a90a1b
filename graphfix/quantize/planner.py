"""Chooses each channel's scale, and the activations that are worth some cycles, for the least predicted noise."""

import heapq
from collections.abc import Iterable
from itertools import chain

import numpy as np

from graphfix.files.weights import Array
from graphfix.ir.tensor import Tensor
from graphfix.quantize.budget import Budget
from graphfix.quantize.calibration import Calibration
from graphfix.quantize.channels import PINNED
from graphfix.quantize.grid import Grid
from graphfix.quantize.noise import ActivationNoise, Source, Values, WeightNoise, balanced, total_noise
from graphfix.quantize.regrouping import CLOSED, FORMS, Activation, Form
from graphfix.rewrite.equalization import Equalization, Regrouping

# Noise is a share of the outputs' variance.
_NEGLIGIBLE = 1e-4
_ROUNDS, _LOCAL_ROUNDS = 40, 20


def equalization(calibration: Calibration, budget: Budget, refined: bool) -> Equalization:
    """`refined` says that inexact steps will follow."""
    calibration.weigh_thoroughly()
    calibration.progress("choosing the channels' scales")
    planner = _Planner(calibration, refined)
    planner.balance()
    if budget.most_work:
        planner.choose_forms(budget)
        planner.balance()
    planner.drop_needless_scales()
    planner.snap_to_grids()
    return planner.plan()


class _Planner:
    def __init__(self, calibration: Calibration, refined: bool) -> None:
        network, channels, moments = calibration.network, calibration.channels, calibration.moments
        self._calibration = calibration
        self.scales = np.ones(channels.count)
        self._forms: dict[Activation, Form] = {}
        self._pins = np.zeros(channels.count, int)
        """For each label, how many activations need it at the true scale."""
        self._pins[PINNED] = 1
        for operation in channels.activations:
            x, y = operation.inputs[0], operation.y
            for tensor in (x, y):
                self._pins[np.unique(channels.of(tensor))] += 1
            if x.rank == 4 and channels.of(x).shape == (1, x.shape[1], 1, 1) and x in moments and y in moments:
                self._forms[Activation(operation, calibration)] = CLOSED

        self._sources: dict[object, Source] = {}
        for group in {id(group): group for group in network.rounded.values()}.values():
            self._sources[id(group)] = ActivationNoise([Values.of(x, calibration, x in network.rounded) for x in group])
        for node, layer in network.layers.items():
            if node in channels.absorbing and calibration.has_moments(layer):
                self._sources[node] = WeightNoise(layer, calibration, refined)

    def balance(self) -> None:
        free = np.flatnonzero(self._pins == 0)
        if sources := list(self._sources_at(free).values()):
            self.scales = balanced(sources, self.scales, free, _ROUNDS)

    def choose_forms(self, budget: Budget) -> None:
        """Best value first. An offer is worked out only when it might be the best, and again after any change."""
        price, operation_size = budget.price, budget.operation_size

        def most_value(activation: Activation) -> float:
            sources = self._sources_at(np.union1d(activation.operand.labels, activation.result.labels))
            return total_noise(list(sources.values()), self.scales) / activation.cost(FORMS[0], operation_size)

        queue = [(-most_value(activation), index, activation) for index, activation in enumerate(self._forms)]
        heapq.heapify(queue)
        while queue and -queue[0][0] > price:
            _, index, activation = heapq.heappop(queue)
            spent = sum(other.cost(form, operation_size) for other, form in self._forms.items())
            value, form, scales = self._best_offer(activation, operation_size, budget.most_work - spent)
            if value > price and (not queue or value >= -queue[0][0] / 2):
                self._sources |= self._sources_with(activation, form)
                self._pins, self.scales, self._forms[activation] = self._pins_with(activation, form), scales, form
            heapq.heappush(queue, (-value, index, activation))

    def _best_offer(self, activation: Activation, operation_size: int, allowed: float) -> tuple[float, Form, Array]:
        """The larger form that removes the most noise for its work, with the scales that go with it."""
        now = self._forms[activation]
        labels = np.union1d(activation.operand.labels, activation.result.labels)
        near = self._sources_at(labels)
        noise = total_noise(list(near.values()), self.scales) + activation.noise(now)
        best, solved = (0.0, now, self.scales), {}
        for form in FORMS:
            work = activation.cost(form, operation_size) - activation.cost(now, operation_size)
            sides = form.scales_input, form.scales_output
            if (
                not 0 < work <= allowed
                or form.scales_input < now.scales_input
                or form.scales_output < now.scales_output
            ):
                continue
            if sides not in solved:
                sources = list((near | self._sources_with(activation, form)).values())
                free = labels[self._pins_with(activation, form)[labels] == 0]
                scales = balanced(sources, self.scales, free, _LOCAL_ROUNDS) if len(free) else self.scales
                solved[sides] = total_noise(sources, scales), scales
            left, scales = solved[sides]
            if (value := (noise - left - activation.noise(form)) / work) > best[0]:
                best = value, form, scales
        return best

    def _pins_with(self, activation: Activation, form: Form) -> Array:
        pins, now = self._pins.copy(), self._forms[activation]
        if form.scales_input and not now.scales_input:
            pins[np.unique(activation.operand.labels)] -= 1
        if form.scales_output and not now.scales_output:
            pins[np.unique(activation.result.labels)] -= 1
        return pins

    def _sources_with(self, activation: Activation, form: Form) -> dict[object, Source]:
        """A scaled input is rounded even where the layer applied the activation itself, and it may be clipped."""
        network = self._calibration.network
        if not form.scales_input or (activation.floor is None and activation.x not in network.applied):
            return {}
        group = network.sharing.group_of(activation.x)
        return {id(group): ActivationNoise([activation.stored_operand])}

    def _sources_at(self, labels: Array) -> dict[object, Source]:
        wanted = np.zeros(len(self.scales), bool)
        wanted[labels] = True
        wanted[PINNED] = False
        return {key: source for key, source in self._sources.items() if wanted[source.labels].any()}

    def drop_needless_scales(self) -> None:
        channels = self._calibration.channels
        for node in self._calibration.network.layers:
            labels = np.unique(channels.of(node.x if node.attr("group", 1) == 1 else node.y))
            if (self.scales[labels] != 1).any():
                sources, plain = list(self._sources_at(labels).values()), self.scales.copy()
                plain[labels] = 1
                if total_noise(sources, plain) < total_noise(sources, self.scales) + _NEGLIGIBLE:
                    self.scales = plain

    def snap_to_grids(self) -> None:
        """Where a weight is nothing but a scale, the scale is moved so that the weight is not rounded."""
        network, channels = self._calibration.network, self._calibration.channels
        if network.arithmetic.per_channel_weights:
            return
        for node, layer in network.layers.items():
            matrix = layer.matrix
            if node in channels.absorbing and (np.count_nonzero(matrix, (2, 3)) == 1).all():
                inputs = np.broadcast_to(self.scales[channels.of(node.x)].ravel(), node.x.shape[layer.axis])
                weights = (matrix * inputs.reshape(layer.groups, 1, -1, 1)).sum((2, 3)).ravel()
                labels = channels.of(node.y).ravel()
                self._snap(labels, weights / self.scales[labels], -1)
        for activation, form in self._forms.items():
            if form == CLOSED:
                continue
            for group in chain.from_iterable(activation.groups(form)):
                for labels, power in ((activation.operand.labels[group], 1), (activation.result.labels[group], -1)):
                    self._snap(labels, self.scales[labels] ** power, power)

    def _snap(self, labels: Array, weights: Array, power: int) -> None:
        """Each weight is proportional to its label's scale, raised to `power`."""
        grid = Grid.covering(weights.min(), weights.max(), self._calibration.network.arithmetic.symmetric_weights)
        levels = np.maximum(np.abs(np.rint(weights / grid.step)), 1)
        if not self._pins[labels].any() and (self.scales[labels] != 1).any():
            self.scales[labels] *= (levels * grid.step / np.abs(weights)) ** power

    def plan(self) -> Equalization:
        network, channels = self._calibration.network, self._calibration.channels

        def scales_of(tensors: Iterable[Tensor]) -> list[Array]:
            return [self.scales[channels.of(x)].astype(np.float32) for x in tensors]

        plan = Equalization(absorbing=channels.absorbing)
        inside = {node for operation in channels.activations for node in operation.nodes}
        for node in network.npu.nodes:
            inputs, outputs = scales_of(node.inputs), scales_of(node.outputs)
            if node not in inside and any((scale != 1).any() for scale in (*inputs, *outputs)):
                plan.scales[node] = inputs, outputs
        for activation, form in self._forms.items():
            if form != CLOSED:
                last, floor = activation.operation.nodes[-1], activation.floor if form.scales_input else None
                plan.scales[last] = scales_of([activation.x]), scales_of([activation.y])
                plan.regroupings[last] = Regrouping(activation.operation.nodes, activation.groups(form), floor)
        return plan
