from shallowfast.cli import app

app(prog_name="shallowfast")
