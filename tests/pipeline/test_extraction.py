import errno
import os
import pickle
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import shallowfast as sf
from image_files import class_folders, read_csv, small_net, small_pipeline, write
from shallowfast.pipeline import _streaming

needs_posix = pytest.mark.skipif(os.name != "posix", reason="it uses fork and resource limits")


@pytest.fixture
def data(tmp_path):
    X, y, paths = class_folders(tmp_path / "in", 60)
    return X, y, paths, small_pipeline().fit(X, y)


def read_shards(folder):
    """Read a folder as a user would, with NumPy and SciPy alone."""
    arrays = [
        sparse.load_npz(x).toarray() if x.suffix == ".npz" else np.load(x)
        for x in sorted(folder.glob("part-*.np?"))
    ]
    rows = [
        row for x in sorted(folder.glob("part-*.csv")) for row in read_csv(x.read_text("utf-8"))
    ]
    return np.concatenate(arrays), rows


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("kind", ["sparse", "codes", "dense"])
def test_shards_hold_every_row_and_mark_the_damaged(tmp_path, data, kind):
    X, y, paths, model = data
    net = model.estimator_.nets_[0]
    expected = net.encode(X) if kind == "codes" else net.transform(X).toarray()
    if kind == "dense":
        model = sf.NearestNeighborClassifier(sf.WhitenedPCA(5, small_net())).fit(X, y)
        expected = model.net_.transform(X)
    for row in (0, 30, 59):
        Path(paths[row]).write_text("damaged")
        expected[row] = np.nan if kind == "dense" else 0
    work = sf.Extraction(
        model, tmp_path / "in", tmp_path / "out", codes=kind == "codes", shard_size=59
    )
    estimate = work.n_bytes_left
    assert (work.kind, work.folder.exists()) == (kind, False)
    assert list(work.run()) == [paths[0], paths[30], paths[59]]
    values, rows = read_shards(tmp_path / "out")
    assert_allclose(values, expected, atol=1e-5, strict=True)
    assert [(row["path"], row["label"]) for row in rows] == list(zip(paths, y, strict=True))
    assert [i for i, row in enumerate(rows) if row["error"]] == [0, 30, 59]
    assert 0.75 < estimate / sum(map(len, contents(work.folder).values())) < 1.33


def test_resuming_does_only_the_rest_and_remembers_failures(tmp_path, data):
    *_, paths, model = data
    source, out = ["gone.png", *paths], tmp_path / "out"
    first = sf.Extraction(model, source, out, shard_size=10)
    first.run()
    expected, written = read_shards(out), first.shards[0].stat().st_mtime_ns
    first.shards[2].unlink()
    second = sf.Extraction(model.set_params(n_jobs=1), source, out)
    assert second.n_images_left == 10 + 1
    assert list(second.run()) == ["gone.png"]
    assert_array_equal(read_shards(out)[0], expected[0])
    assert first.shards[0].stat().st_mtime_ns == written


@pytest.mark.parametrize("codes", [False, True])
def test_a_rerun_redoes_exactly_the_failed_and_changed_rows(tmp_path, data, monkeypatch, codes):
    X, _, paths, model = data
    for row in (3, 4, 45):
        Path(paths[row]).write_text("damaged")
    sf.Extraction(model, paths, tmp_path / "out", codes=codes, shard_size=20).run()
    X[7], X[50] = X[0], X[1]
    for row in (3, 7, 45, 50):
        os.utime(write(Path(paths[row]), X[row]), (1, 1))
    Path(paths[9]).write_text("damaged")
    work = sf.Extraction(model, paths, tmp_path / "out", codes=codes)
    untouched, read = work.shards[1].stat().st_mtime_ns, []
    decode_batches = _streaming.decode_batches
    monkeypatch.setattr(
        _streaming, "decode_batches", lambda x, *a: read.extend(x.paths) or decode_batches(x, *a)
    )
    assert work.n_images_left == 6
    assert list(work.run()) == [paths[4], paths[9]]
    assert read == [paths[row] for row in (3, 4, 7, 9, 45, 50)]
    assert (work.n_images_left, work.shards[1].stat().st_mtime_ns) == (2, untouched)
    net = model.estimator_.nets_[0]
    expected = net.encode(X) if codes else net.transform(X).toarray()
    expected[[4, 9]] = 0
    values, rows = read_shards(work.folder)
    assert_array_equal(values, expected, strict=True)
    assert [i for i, row in enumerate(rows) if row["error"]] == [4, 9]


def test_an_outage_is_made_good_and_costs_no_finished_row(tmp_path, data):
    X, _, _, model = data
    work = sf.Extraction(model, tmp_path / "in", tmp_path / "out", shard_size=25)
    (tmp_path / "in").rename(tmp_path / "away")
    assert len(work.run()) == 60
    (tmp_path / "away").rename(tmp_path / "in")
    assert work.run() == {}
    (tmp_path / "in").rename(tmp_path / "away")
    assert work.run() == {}
    assert_array_equal(read_shards(work.folder)[0], model.transform(X).toarray())


def test_a_changed_row_of_an_array_file_is_redone(tmp_path, data):
    X, _, _, model = data
    np.save(tmp_path / "X.npy", X)
    sf.Extraction(model, tmp_path / "X.npy", tmp_path / "out").run()
    X[5] = X[50]
    np.save(tmp_path / "X.npy", X)
    work = sf.Extraction(model, tmp_path / "X.npy", tmp_path / "out")
    assert (work.n_images_left, work.run()) == (1, {})
    assert_array_equal(read_shards(work.folder)[0], model.transform(X).toarray())


def test_a_second_run_is_refused_and_spares_the_first(tmp_path, data, monkeypatch):
    X, _, paths, model = data
    save = sparse.save_npz

    def start_another_run_then_save(*arguments, **options):
        with pytest.raises(ValueError, match="Another run"):
            sf.Extraction(model, paths, tmp_path / "out").run()
        save(*arguments, **options)

    monkeypatch.setattr(sparse, "save_npz", start_another_run_then_save)
    assert sf.Extraction(model, paths, tmp_path / "out").run() == {}
    assert_array_equal(read_shards(tmp_path / "out")[0], model.transform(X).toarray())


def test_codes_of_an_odd_size_fail_alone(tmp_path, data):
    X, y, paths, _ = data
    write(Path(paths[1]), X[1, :9])
    work = sf.Extraction(small_pipeline(size=99).fit(X, y), paths, tmp_path / "out", codes=True)
    assert list(work.run()) == [paths[1]]


def test_other_work_is_not_mixed_in(tmp_path, data):
    X, y, paths, model = data
    out = tmp_path / "out"
    sf.Extraction(model, paths, out).run()
    before = contents(out)
    for cause, other, source, options in [
        ("model", small_pipeline().fit(X[1:], y[1:]), paths, {}),
        ("input", model, paths[::-1], {}),
        ("kind", model, paths, {"codes": True}),
        ("shard size", model, paths, {"shard_size": 3}),
    ]:
        with pytest.raises(ValueError, match=f"another {cause}"):
            sf.Extraction(other, source, out, **options)
    sf.Extraction(model, X, tmp_path / "arrays").run()
    with pytest.raises(ValueError, match="another input"):
        sf.Extraction(model, X[::-1], tmp_path / "arrays")
    with pytest.raises(ValueError, match="not an extraction"):
        sf.Extraction(model, paths, tmp_path / "in")
    assert contents(out) == before


def test_what_a_model_cannot_give_is_refused(tmp_path, data):
    X, y, *_ = data
    with pytest.raises(ValueError, match="no features"):
        sf.Extraction(sf.SRC().fit(X, y), X, tmp_path / "out")
    with pytest.raises(ValueError, match="no codes"):
        sf.Extraction(sf.MMC(2).fit(X, y), X, tmp_path / "out", codes=True)
    with pytest.raises(ValueError, match="differ in size"):
        sf.Extraction(
            small_pipeline(size=99).fit(X, y), [X[0], X[1, :9]], tmp_path / "o", codes=True
        )


def test_a_disk_that_is_too_small_is_refused_first(tmp_path, data, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match="needs about"):
        sf.Extraction(data[3], data[2], tmp_path / "out").run()
    assert not (tmp_path / "out").exists()


@needs_posix
@pytest.mark.filterwarnings("ignore:.*ZipFile.__del__")  # older NumPy leaves a failed archive open
@pytest.mark.parametrize("codes", [False, True])
def test_a_disk_that_fills_leaves_earlier_shards_whole(tmp_path, data, codes):
    import resource

    work = sf.Extraction(data[3], data[2], tmp_path / "out", codes=codes, shard_size=20)
    work.run()
    work.shards[-1].unlink()
    before, limits = contents(work.folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            work.run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(work.folder) == before
    work.run()
    assert len(read_shards(work.folder)[0]) == 60


@needs_posix
def test_20_kills_lose_and_repeat_nothing(tmp_path, data):
    X, _, paths, model = data
    (tmp_path / "job").write_bytes(pickle.dumps((model, paths * 8)))
    # Forking spares twenty imports. Each child is killed a random time after it starts to write.
    code = """
        import os, pathlib, pickle, random, signal, time
        import scipy.sparse, shallowfast as sf
        model, paths = pickle.loads(pathlib.Path("job").read_bytes())
        sf.Extraction(model, paths[:2], "warm-up").run()
        random.seed(0)
        for _ in range(20):
            work = sf.Extraction(model, paths, "out", shard_size=2)
            first = next(shard for shard in work.shards if not shard.exists())
            if (child := os.fork()) == 0:
                work.run()
                os._exit(0)
            while not first.exists():
                time.sleep(0.0002)
            time.sleep(random.uniform(0, 0.004))
            os.kill(child, signal.SIGKILL)
            print(os.waitpid(child, 0)[1], flush=True)
            assert all(scipy.sparse.load_npz(x).shape[0] == 2 for x in work.shards if x.exists())
        sf.Extraction(model, paths, "out").run()
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout.split()) == (0, [str(int(signal.SIGKILL))] * 20), (
        done.stderr
    )
    values, rows = read_shards(tmp_path / "out")
    assert_array_equal(values, np.tile(model.transform(X).toarray(), (8, 1)))
    assert [row["path"] for row in rows] == paths * 8
    assert {x.name for x in (tmp_path / "out").glob(".*")} <= {".lock"}


def test_a_cluster_gives_the_same_also_when_a_worker_is_killed(tmp_path, data, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(_streaming, "_MAX_BATCH_ROWS", 4)
    monkeypatch.chdir(tmp_path)
    *_, paths, model = data
    Path(paths[9]).write_text("damaged")
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        rows = sf.predict_files(model, "in", scheduler=cluster.scheduler_address)
        found = [next(rows)]
        os.kill(min(client.run(os.getpid).values()), getattr(signal, "SIGKILL", signal.SIGTERM))
        assert [*found, *rows] == list(sf.predict_files(model, "in"))
        assert list(sf.Extraction(model, "in", "there", shard_size=25).run(client)) == [
            os.path.relpath(paths[9])
        ]
        versions = client.get_versions(packages=["shallowfast"])
        versions["scheduler"]["packages"]["shallowfast"] = "0.1"
        monkeypatch.setattr(client, "get_versions", lambda **_: versions)
        with pytest.raises(ImportError, match=r"on scheduler, which has 0\.1"):
            next(sf.predict_files(model, "in", scheduler=client))
        with distributed.Client(cluster, set_as_default=False) as leaving:
            abandoned = sf.predict_files(model, "in", scheduler=leaving)
            next(abandoned)
            assert cluster.scheduler.tasks
        abandoned.close()
        for _ in range(600):  # The scheduler drops a client's tasks soon after it has gone.
            if not cluster.scheduler.tasks:
                break
            time.sleep(0.1)
        assert not cluster.scheduler.tasks
    sf.Extraction(model, "in", "here", shard_size=25).run()
    there, here = read_shards(tmp_path / "there"), read_shards(tmp_path / "here")
    assert_array_equal(there[0], here[0])
    assert there[1] == here[1]


@pytest.mark.parametrize(
    "model", [sf.NearestNeighborClassifier(small_net()), sf.AutoClassifier("fast")], ids=repr
)
def test_a_model_that_is_loaded_or_given_other_threads_resumes(tmp_path, data, model):
    X, y, paths, _ = data
    model.set_params(n_jobs=2).fit(X, y)
    sf.Extraction(model, paths, tmp_path / "out").run()
    model.set_params(n_jobs=1, verbose=True)
    assert sf.Extraction(model, paths, tmp_path / "out").n_images_left == 0
    sf.save(model, tmp_path / "model")
    assert sf.Extraction(sf.load(tmp_path / "model"), paths, tmp_path / "out").n_images_left == 0
