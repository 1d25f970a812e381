"""The forward and backward passes of one batch."""

from __future__ import annotations

import numpy as np

from pg_automl.training.kernel import embeddings, norms
from pg_automl.training.kernel.activations import activate, drop
from pg_automl.training.kernel.compiling import compiled, viewing
from pg_automl.training.kernel.elementary import multiply, product, total
from pg_automl.training.kernel.records import KernelNetwork, KernelScratch

_WEIGHT, _BIAS, _NORM_WEIGHT, _NORM_BIAS = range(4)
"""The columns of `KernelNetwork.starts`."""


@compiled
def embed(
    network: KernelNetwork, numbers: np.ndarray, codes: np.ndarray, scratch: KernelScratch
) -> None:
    """Fill in `scratch.inputs`."""
    weights = network.weights
    plain = scratch.inputs[_periodic_inputs(network) :]
    binned = plain[numbers.shape[1] :]
    embedded = binned[len(network.bin_columns) :]
    embeddings.transpose(numbers, plain)
    embeddings.embed_periodic(weights, plain, scratch.sines, scratch.cosines, scratch.inputs)
    embeddings.embed_bins(network.bin_columns, network.bin_lines, plain, binned)
    embeddings.embed_categories(weights.table, network.category_offsets, codes, embedded)


@compiled
def forwards(network: KernelNetwork, noise: np.ndarray, scratch: KernelScratch) -> None:
    """Go from `scratch.inputs` to `scratch.outputs`."""
    flat = network.weights.flat
    depth = len(scratch.hidden)
    inputs = scratch.inputs
    for layer in range(depth + 1):
        starts = network.starts[layer]
        values = scratch.hidden[layer] if layer < depth else scratch.outputs
        weight = _matrix(flat, starts[_WEIGHT], len(values), len(inputs))
        if layer == 0 and network.scale_rate:
            rate = np.float32(network.scale_rate)
            embeddings.scale_columns(weight, rate, network.weights.scale, scratch.scaled)
            weight = scratch.scaled
        product(weight, inputs, values)
        _add_bias(values, flat[starts[_BIAS] :])
        if layer == depth:
            break
        if network.norm != norms.NO_NORM:
            standardised = scratch.standardised[layer]
            inverse_spreads = scratch.inverse_spreads[layer]
            if network.norm == norms.LAYER_NORM:
                norms.standardise_rows(values, standardised, inverse_spreads, scratch.by_row[0])
            else:
                running = network.statistics[layer]
                norms.standardise_units(values, standardised, inverse_spreads, running)
            norms.rescale(
                standardised, flat[starts[_NORM_WEIGHT] :], flat[starts[_NORM_BIAS] :], values
            )
        gates = scratch.gates[layer]
        activate(network.activation, _vector(values), _vector(gates))
        if network.dropout:
            drop(np.float32(network.dropout), network.sliding_dropout, noise[layer], values, gates)
        inputs = values


@compiled
def backwards(network: KernelNetwork, codes: np.ndarray, scratch: KernelScratch) -> None:
    """Go from the slopes in `scratch.outputs` to `network.gradient`."""
    flat = network.weights.flat
    gradient = network.gradient.flat
    depth = len(scratch.hidden)
    slopes = scratch.outputs
    for layer in range(depth, -1, -1):
        starts = network.starts[layer]
        if layer < depth and network.norm != norms.NO_NORM:
            standardised = scratch.standardised[layer]
            inverse_spreads = scratch.inverse_spreads[layer]
            norms.rescale_backwards(
                slopes,
                standardised,
                flat[starts[_NORM_WEIGHT] :],
                gradient[starts[_NORM_WEIGHT] :],
                gradient[starts[_NORM_BIAS] :],
            )
            if network.norm == norms.LAYER_NORM:
                norms.standardise_rows_backwards(
                    slopes, standardised, inverse_spreads, scratch.by_row
                )
            else:
                norms.standardise_units_backwards(slopes, standardised, inverse_spreads)
        inputs = scratch.hidden[layer - 1] if layer else scratch.inputs
        weight = _matrix(flat, starts[_WEIGHT], len(slopes), len(inputs))
        weight_gradient = _matrix(gradient, starts[_WEIGHT], len(slopes), len(inputs))
        product(slopes, inputs.T, weight_gradient)
        _sum_rows(slopes, gradient[starts[_BIAS] :])
        if layer:
            earlier = scratch.slopes[(layer - 1) % 2]
            product(weight.T, slopes, earlier)
            multiply(_vector(earlier), _vector(scratch.gates[layer - 1]))
            slopes = earlier
            continue
        if network.scale_rate:
            rate = np.float32(network.scale_rate)
            embeddings.scale_columns_backwards(
                weight, rate, network.weights.scale, weight_gradient, network.gradient.scale
            )
            weight = scratch.scaled
        _embed_backwards(network, codes, weight, slopes, scratch)


@compiled
def _embed_backwards(
    network: KernelNetwork,
    codes: np.ndarray,
    weight: np.ndarray,
    slopes: np.ndarray,
    scratch: KernelScratch,
) -> None:
    """Find the embeddings' gradients, from the first layer's weights and slopes."""
    periodic = _periodic_inputs(network)
    if periodic:
        own = scratch.input_slopes[:periodic]
        _column_slopes(weight, 0, slopes, own, scratch.part)
        embeddings.embed_periodic_backwards(
            network.weights.mixture,
            network.gradient,
            scratch.inputs[periodic:],
            scratch.sines,
            scratch.cosines,
            own,
            scratch.by_row[0],
        )
    offsets = network.category_offsets
    embedded = len(offsets) * network.weights.table.shape[1]
    if embedded:
        own = scratch.input_slopes[:embedded]
        _column_slopes(weight, weight.shape[1] - embedded, slopes, own, scratch.part)
        embeddings.embed_categories_backwards(network.gradient.table, offsets, codes, own)


@compiled
def _periodic_inputs(network: KernelNetwork) -> int:
    columns, size, _ = network.weights.mixture.shape
    return columns * size


@compiled
def _add_bias(values: np.ndarray, bias: np.ndarray) -> None:
    units, rows = values.shape
    for unit in range(units):
        offset = bias[unit]
        for row in range(rows):
            values[unit, row] += offset


@compiled
def _sum_rows(values: np.ndarray, sums: np.ndarray) -> None:
    for unit in range(len(values)):
        sums[unit] = total(values[unit])


@compiled
def _column_slopes(
    weight: np.ndarray, start: int, slopes: np.ndarray, found: np.ndarray, room: np.ndarray
) -> None:
    """Find the slopes of the inputs from `start` on. A product needs its factors contiguous."""
    copy = _matrix(room, 0, len(weight), len(found))
    for unit in range(len(weight)):
        own = weight[unit, start:]
        for index in range(len(found)):
            copy[unit, index] = own[index]
    product(copy.T, slopes, found)


@viewing
def _matrix(flat: np.ndarray, start: int, rows: int, columns: int) -> np.ndarray:
    return flat[start : start + rows * columns].reshape(rows, columns)


@viewing
def _vector(matrix: np.ndarray) -> np.ndarray:
    return matrix.reshape(matrix.size)
