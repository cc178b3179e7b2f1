import math

import pytest

from shallowfast._support import cgroups, threads
from shallowfast._support.memory import available_memory


@pytest.fixture
def mock_tree(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "MOUNT", tmp_path)

    def write(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


def test_no_cgroups_are_no_limit(mock_tree):
    assert cgroups.free_memory() == cgroups.cpu_quota() == math.inf


def test_a_parents_limit_counts_siblings_but_not_cached_files(mock_tree):
    files = {
        "job/memory.max": 1000,
        "job/memory.current": 950,
        "job/memory.stat": "anon 600\nfile 350\nshmem 50\nactive_file 100\ninactive_file 200",
        "job/step/memory.max": "max",
        "job/step/task/memory.max": 800,
        "job/step/task/memory.current": 100,
        "other/memory.max": 1,
    }
    mock_tree("0::/job/step/task", files)
    assert available_memory() == 350
    mock_tree("0::/job/step/task", {"job/step/task/memory.current": 900})
    assert available_memory() == 0


@pytest.mark.parametrize("folder", ["memory", "memory/docker/1:a"], ids=["container", "host"])
def test_memory_in_version_1(mock_tree, folder):
    files = {
        f"{folder}/memory.limit_in_bytes": 1000,
        f"{folder}/memory.usage_in_bytes": 700,
        f"{folder}/memory.stat": "inactive_file 1\ntotal_inactive_file 200\ntotal_active_file 50",
    }
    mock_tree("5:cpu,cpuacct:/\n4:memory:/docker/1:a\n0::/", files)
    assert available_memory() == 550


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"cpu.max": "max 100", "a/cpu.max": "50 100", "a/b/cpu.max": "400 100"}),
        (
            "3:cpuset:/other\n2:cpu,cpuacct:/a/b",
            {
                "cpu/a/cpu.cfs_quota_us": 50,
                "cpu/a/cpu.cfs_period_us": 100,
                "cpu/a/b/cpu.cfs_quota_us": -1,
                "cpu/a/b/cpu.cfs_period_us": 100,
            },
        ),
    ],
)
def test_the_tightest_cpu_quota_sets_the_threads(mock_tree, membership, files):
    mock_tree(membership, files)
    assert cgroups.cpu_quota() == 0.5
    assert threads._allowed_threads.__wrapped__() == 1
