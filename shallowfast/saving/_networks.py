"""What a fitted network and its parts must hold, before a kernel may see them."""

import math
from typing import Any

import numpy as np

from shallowfast._data.filters import MAX_BITS, check_stages
from shallowfast._data.images import check_image_shape
from shallowfast._linalg.histograms import MAX_PYRAMID_LEVEL, Blocks
from shallowfast._support.checks import check_choice, check_integer, check_pair
from shallowfast._support.expect import (
    expect,
    expect_array,
    expect_inputs,
    expect_list,
    expect_type,
)
from shallowfast.features.hashing import MAX_PATCH_VALUES as MAX_HASH_PATCH_VALUES
from shallowfast.features.hashing import MAX_POOL_SIZE, Flow
from shallowfast.features.pooled import MAX_PATCH_VALUES as MAX_POOLED_PATCH_VALUES

_MOST_MAPS = 2**30  # the compiled core's limit


def make_blocks(size: Any, stride: Any, grid: Any, pyramid: Any, norm: Any) -> Blocks:
    expect_type("pyramid", pyramid, tuple)
    expect(len(pyramid) <= MAX_PYRAMID_LEVEL, "the pyramid has too many levels")
    parsed = Blocks.parse(size, 0, None, pyramid, norm)
    stride = check_pair("stride", stride)
    expect(np.less_equal(stride, parsed.stride).all(), "the stride leaves gaps between blocks")
    return Blocks(parsed.size, stride, check_pair("grid", grid), parsed.pyramid, parsed.norm)


def check_hash_network(net: Any) -> None:
    _check_hash_layout(net)
    _check_cascade(net.filters_, net.n_filters_, net.n_channels_)


def check_pooling_hash_network(net: Any) -> None:
    check_hash_network(net)
    check_integer("pool_size", net.pool_size, 1, MAX_POOL_SIZE)


def check_flow_network(net: Any) -> None:
    _check_hash_layout(net)
    expect_list("flows_", net.flows_)
    for flow in net.flows_:
        expect_type("A flow", flow, Flow)
        expect_type("A flow's name", flow.name, str)
        channels = (0, net.n_channels_) if flow.channels is None else flow.channels
        expect_list("A flow's channels", channels, 2)
        first = check_integer("A flow's first channel", channels[0], 0)
        end = check_integer("The end of a flow's channels", channels[1], first + 1, net.n_channels_)
        if flow.low_pass is not None:
            expect_array("low_pass", flow.low_pass, np.float32, None, None)
            check_stages([flow.low_pass[None, None]], 1)
        _check_cascade(flow.filters_, net.n_filters_, end - first)


def check_pooled_network(net: Any) -> None:
    _check_input(net)
    shape = net._check_parameters()
    depth, channels = len(shape.counts), net.n_channels_
    for name in ("dictionaries_", "filters_", "biases_", "whitenings_"):
        expect_list(name, getattr(net, name), depth)
    expect_list("projections_", net.projections_, 0 if net.n_components is None else depth - 1)
    expect_array("pixel_scale_", net.pixel_scale_, np.float64, 3)
    expect_array("contrast_floors_", net.contrast_floors_, np.float64, depth)
    expect(net.contrast_floors_.min() >= 0, "contrast_floors_ cannot be negative")
    for layer, (count, size) in enumerate(zip(shape.counts, shape.sizes, strict=True)):
        values = channels * math.prod(size)
        expect(values <= MAX_POOLED_PATCH_VALUES, "the filters are too large")
        for name in ("dictionaries_", "filters_"):
            expect_array(name, getattr(net, name)[layer], np.float32, count, channels, *size)
        expect_array("biases_", net.biases_[layer], np.float32, count)
        expect_array("whitenings_", net.whitenings_[layer], np.float32, values, values + 1)
        channels = count * net._coding_at(layer, shape).maps_a_filter
        if layer < len(net.projections_):
            projection = net.projections_[layer]
            channels = expect_array("projections_", projection, np.float32, None, channels + 1)[0]
    if net.norm == "standard" or vars(net).keys() & {"feature_means_", "feature_scales_"}:
        for name in ("feature_means_", "feature_scales_"):
            expect_array(name, vars(net).get(name), np.float32, pooled_width(net))
        expect(net.feature_scales_.min() > 0, "feature_scales_ must be positive")


def hash_width(net: Any) -> int:
    """Count the features by arithmetic: a layout takes memory by the size of the images."""
    blocks = net.blocks_
    if blocks.pyramid:
        segments = sum(level**2 for level in blocks.pyramid)
    elif blocks.size is None:
        segments = math.prod(blocks.grid)
    else:
        sides = zip(net.image_size_, blocks.size, blocks.stride, strict=True)
        segments = math.prod((length - size) // stride + 1 for length, size, stride in sides)
    return net._n_maps * segments << net._bits


def pooled_width(net: Any) -> int:
    shape = net._check_parameters()
    return net._layers(shape)[-1].cell_width * shape.cells


def _check_input(net: Any) -> None:
    expect_inputs(net)
    check_integer("n_channels_", net.n_channels_)
    if net.image_shape is not None:
        check_image_shape(net.image_shape)
    if net.image_size_ is not None:
        expect_type("image_size_", net.image_size_, tuple)
        check_pair("image_size_", net.image_size_)


def _check_hash_layout(net: Any) -> None:
    _check_input(net)
    check_choice("separable", net.separable, (False, True))
    expect_list("n_filters_", net.n_filters_)
    maps = 1
    for count in net.n_filters_:
        maps *= check_integer("Each entry of n_filters_", count)
        expect(maps < _MOST_MAPS, "the network makes too many maps")
    check_integer("The last entry of n_filters_", net.n_filters_[-1], 1, MAX_BITS)
    expect_type("blocks_", net.blocks_, Blocks)
    if net.image_size_ is None:
        expect(net.blocks_.size is None or net.blocks_.pyramid, "blocks_ needs image_size_")
    else:
        net.blocks_.require_fit(*net.image_size_)


def _check_cascade(filters: Any, counts: tuple[int, ...], channels: int) -> None:
    expect_list("filters_", filters, len(counts))
    stages = []
    for stacked, count in zip(filters, counts, strict=True):
        rows, *shape = expect_array("filters_", stacked, np.float32, None, None, None, None)
        expect(rows % count == 0, f"{rows} filters are not whole banks of {count}")
        expect(math.prod(shape) <= MAX_HASH_PATCH_VALUES, "the filters are too large")
        stages.append(stacked.reshape(-1, count, *shape))
    check_stages(stages, channels)
