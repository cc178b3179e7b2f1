import platform
import textwrap

import shallowfast as sf
from shallowfast.cli._options import Json
from shallowfast.cli._output import say_json, say_table, size_text

_EXTRAS = {"plot": "matplotlib", "dask": "distributed"}


def info(as_json: Json = False) -> None:
    """Show the version, the machine and the models' names."""
    import importlib.metadata
    import importlib.util

    from shallowfast.cli._models import estimator_names

    extras = [name for name, module in _EXTRAS.items() if importlib.util.find_spec(module)]
    facts = {
        "version": importlib.metadata.version("shallowfast"),
        "python": platform.python_version(),
        "instruction_set": sf.instruction_set(),
        "threads": sf.thread_count(None),
        "free_memory": sf.available_memory(),
        "extras": extras,
        "estimators": estimator_names(),
        "presets": list(sf.PRESETS),
    }
    if as_json:
        say_json(facts)
        return
    rows = []
    for key, value in (facts | {"free_memory": size_text(sf.available_memory())}).items():
        text = (", ".join(value) or "none") if isinstance(value, list) else str(value)
        first, *others = textwrap.wrap(text, 62, break_on_hyphens=False)
        rows += [(key.replace("_", " ").capitalize(), first), *(("", line) for line in others)]
    say_table(rows, left=2)
