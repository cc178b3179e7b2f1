"""Files that are not what `save` wrote. SHALLOWFAST_MUTATIONS sets the mutations of each model."""

import copy
import pickle
import random
import warnings
import zlib

import numpy as np
import pytest
import safetensors.numpy

import shallowfast as sf
from model_fixtures import FOLDER, outputs
from mutations import MUTATIONS
from shallowfast._support.model import Model
from shallowfast.saving import describe
from tampering import nodes, rewrite

FIXTURES = {
    f"{path.parent.name}/{path.stem}": path for path in sorted(FOLDER.glob("*/*.safetensors"))
}
ODD_VALUES = [
    *(None, True, False, 0, 1, 2, 3, -1, 16, 17, 65, 2**31 - 1, 2**31, 2**64, 10**400),
    *(0.0, 0.5, -1.5, 1e-300, 1e300, {"float": "nan"}, {"float": "inf"}),
    *("", "auto", "l2", "max", "chi2", "llc", "sparse", "vq", "passthrough"),
    *([], [[]], {}, {"tuple": []}, {"tuple": [1, 1]}, {"tuple": [64, 2**30]}, {"dict": [[1, 2]]}),
    *({"strings": ["a", "b"]}, {"objects": [1, "a"]}, {"class": "PCANet", "parameters": {}}),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def mutate_description(rng, description, tensors):
    everything = list(nodes(description))
    parent, key, node = rng.choice(everything[1:])
    match rng.randrange(6):
        case 0:
            del parent[key]
        case 1:
            alike = [x for _, _, x in everything if type(x) is type(node)]
            parent[key] = copy.deepcopy(rng.choice(alike))
        case 2 if type(node) is int:
            parent[key] = node + rng.choice([-1, 1, node])
        case 2 | 3 if key in ("class", "model"):
            parent[key] = rng.choice(sf.__all__ if key == "class" else sorted(Model.kinds))
        case 2 | 3 if isinstance(parent, list):
            parent.insert(key, copy.deepcopy(node))
        case _:
            parent[key] = copy.deepcopy(rng.choice(ODD_VALUES))


def mutate_tensor(rng, description, tensors):
    name = rng.choice(list(tensors))
    x = tensors[name]
    if not x.size:
        return
    axis = rng.randrange(x.ndim)
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype.str.replace("b", "u"))
    extremes = [limits.min, limits.max, 0, x.max() + 1, *[np.nan, 1e25] * (x.dtype.kind == "f")]
    match rng.randrange(8):
        case 0:
            tensors[name] = np.delete(x, 0, axis)
        case 1:
            tensors[name] = x.repeat(2, axis)
        case 2:
            tensors[name] = rng.choice([x.T, x.ravel(), x[None], x[:0], x[::-1]]).copy()
        case 3:
            tensors[name] = x.astype(rng.choice(["?", "u1", "u2", "i4", "i8", "f2", "f4", "f8"]))
        case 4:
            x[...] = rng.choice(extremes)
        case 5:
            x.reshape(-1).view(np.uint8)[rng.randrange(x.nbytes)] = rng.randrange(256)
        case _:
            x.flat[rng.randrange(x.size)] = rng.choice(extremes)


def mutate_bytes(rng, data):
    at = rng.randrange(len(data) if rng.random() < 0.5 else int.from_bytes(data[:8], "little"))
    flipped = bytes([data[at] ^ 1 << rng.randrange(8)])
    head, tail = data[:at], data[at + 1 :]
    return rng.choice([head + flipped + tail] * 3 + [head, head + tail, data + flipped])


def with_checksum(data):
    start = data.find(b'crc32":"') + 8
    return data[:start] + b"%08x" % zlib.crc32(data[start + 8 :]) + data[start + 8 :]


@pytest.mark.parametrize("name", FIXTURES)
def test_any_altered_byte_is_noticed(name, path):
    rng, data = random.Random(name), FIXTURES[name].read_bytes()
    for _ in range(MUTATIONS):
        path.write_bytes(mutate_bytes(rng, data))
        with pytest.raises(sf.ModelFileError, match=r"Cannot open .*model\.safetensors: it"):
            sf.load(path)


@pytest.mark.parametrize("name", FIXTURES)
def test_a_change_under_a_right_checksum_gives_an_error_or_a_result(name, path):
    source, refused = FIXTURES[name], 0
    with np.load(source.with_suffix(".npz")) as arrays:
        X = arrays["X"]
    for seed in range(MUTATIONS):
        rng = random.Random(f"{name} {seed}")
        with warnings.catch_warnings(action="ignore"):
            if seed % 8 == 0:
                path.write_bytes(with_checksum(mutate_bytes(rng, source.read_bytes())))
            else:
                mutate = mutate_tensor if seed % 8 < 4 else mutate_description
                rewrite(path, lambda *parts, f=mutate, rng=rng: f(rng, *parts), source)
            try:
                model = sf.load(path)
            except sf.ModelFileError:
                refused += 1
                continue
            try:
                results = outputs(model, X)
            except ValueError:  # also what an unfitted model and a lack of memory raise
                continue
            except TypeError as error:
                if "Images cannot be a sparse matrix" not in str(error):  # a network twice in a row
                    raise
                continue
        assert all(len(result) == len(X) for result in results.values()), f"seed {seed}"
    assert 0 < refused < MUTATIONS


def state(description):
    return description["state"]


def model_fields(description):
    return state(description)["model_"]["fields"]


def set_entry(name, index, value):
    return lambda _, tensors: tensors[name].put(index, value)


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("whitened-codes", set_entry("model.model_.sample.codes", 5, 8), "more than 3 bits"),
        ("crc-pipeline", set_entry("model.steps.2.1.atoms_.indices", -1, 64), "out of range"),
        ("crc-pipeline", set_entry("model.steps.2.1.atoms_.indices", 1, 0), "must ascend"),
        ("crc-pipeline", set_entry("model.steps.2.1.atoms_.indptr", 1, 10**6), "must ascend"),
        ("src", set_entry("model.atom_classes_", 0, 3), "must span 3 classes"),
        ("src", set_entry("model.gram_", 1, -0.5), "not that of atoms_"),
        ("0.3.0/pcanet", lambda x, _: model_fields(x).update(bits=3), "field 'bits' is unknown"),
        ("0.3.0/pcanet", lambda x, _: model_fields(x).update(separable="no"), "cannot be this str"),
        ("0.3.0/pcanet", lambda x, _: model_fields(x).update(pool_size=0), "pool_size must be"),
        ("0.3.0/pcanet", lambda x, _: state(x).update(model_={"same_as": "model"}), "no value"),
        (
            "0.3.0/classifier",
            lambda x, _: model_fields(x).update(weights={"tuple": []}),
            "its weights",
        ),
        ("pcanet", set_entry("model.filters_.0", 0, np.nan), "filters_.0 has NaN"),
        ("pcanet", lambda x, _: state(x).update(n_channels_=1), "3 channel"),
        ("pcanet", lambda _, tensors: tensors.clear(), "tensor model.filters_.0 is missing"),
        ("pcanet", lambda x, _: state(x).pop("blocks_"), "lacks .blocks_"),
        ("pcanet", lambda x, _: state(x).update(transform=0), "no field .'transform'"),
        ("pcanet", lambda x, _: x.update({"class": "os.system"}), "'os.system' is unknown"),
        ("pcanet", lambda x, _: x["parameters"].update(grid=nested(200)), "too deeply"),
        (
            "classifier",
            lambda x, _: state(state(x)["nets_"][0]).update(image_size_={"tuple": [2**30] * 2}),
            "weights has shape",
        ),
        (
            "src",
            lambda x, _: state(x).update(classes_={"strings": ["x" * 10**5] + [""] * 10**5}),
            "far more data than the file has",
        ),
    ],
)
def test_fields_are_checked_against_one_another(name, change, message, path):
    rewrite(path, change, FIXTURES[name if "/" in name else f"0.2.0/{name}"])
    with pytest.raises(sf.ModelFileError, match=message):
        sf.load(path)


@pytest.mark.parametrize("read", [sf.load, describe])
def test_foreign_truncated_and_newer_files(read, path):
    data = FIXTURES["0.3.0/src"].read_bytes()
    for content, message in [
        (b"", "not a model saved by shallowfast"),
        (pickle.dumps(sf.SRC()), "not a model saved by shallowfast"),
        (safetensors.numpy.save({"weight": np.ones(3)}), "not a model saved by shallowfast"),
        (data[:100], "truncated"),
        (data[:-1], "truncated"),
        (b"\xff" * 8 + data[8:], "length of its header"),
    ]:
        path.write_bytes(content)
        with pytest.raises(sf.ModelFileError, match=message):
            read(path)
    rewrite(path, source=FIXTURES["0.3.0/src"], format_version="99", release="7.0")
    with pytest.raises(sf.ModelFileError, match=r"version 99, from release '7.0'.*Upgrade"):
        read(path)
