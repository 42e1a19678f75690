"""What programs may rely on, as plain data: commands and flags, Python names, and JSON keys."""

import dataclasses
import importlib
import inspect
import json
from pathlib import Path

import typer

RELEASED = Path(__file__).with_name("v0.1.0")
PUBLIC_MODULES = ("rankpin.mapper", "rankpin.kernels")

# The keys of these objects are data, such as variables' names, and not part of the format.
_FREE_KEYS = {"env", "gpu_variables", "software", "versions"}


def released(name):
    return json.loads((RELEASED / name).read_text())


def commands():
    """For each command, what each spelling of a flag takes, and the arguments in their order."""
    from rankpin.cli.app import build_app

    def walk(name, command):
        flags = {}
        for option in command.params:
            if option.param_type_name == "option":
                takes = "nothing" if option.is_flag else "values" if option.multiple else "a value"
                flags |= dict.fromkeys([*option.opts, *option.secondary_opts], takes)
        arguments = [each.nargs for each in command.params if each.param_type_name == "argument"]
        required = [each.name for each in command.params if each.required]
        yield name, {"flags": flags, "arguments": arguments, "required": len(required)}
        for word, subcommand in getattr(command, "commands", {}).items():
            yield from walk(f"{name} {word}", subcommand)

    return dict(walk("rankpin", typer.main.get_command(build_app([]))))


def public_objects():
    """All that is exported, and the classes of the values that those hand out."""
    from rankpin.mapper import load_node, plan

    found = {}
    for module in map(importlib.import_module, PUBLIC_MODULES):
        found |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    node = load_node(site="perlmutter")
    rank = plan(node).ranks[0]
    values = {
        "Node.cores[]": node.cores[0],
        "Node.numa[]": node.numa[0],
        "Node.gpus[]": node.gpus[0],
        "Node.nics[]": node.nics[0],
        "Rank.memory": rank.memory,
        "Rank.gpus[]": rank.gpus[0],
    }
    return found | {name: type(value) for name, value in values.items()}


def attributes(cls):
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    names = {*dir(cls), *(field.name for field in fields)}
    return sorted(name for name in names if not name.startswith("_"))


def callables():
    """Public functions, the constructors of dataclasses, and their methods."""
    found = {}
    for name, value in public_objects().items():
        if inspect.isfunction(value):
            found[name] = value
        elif dataclasses.is_dataclass(value):
            found[name] = value
            for attribute in attributes(value):
                if callable(method := getattr(value, attribute, None)):
                    found[f"{name}.{attribute}"] = method
    return found


def parameters(function):
    """Those that have names, with their defaults as text."""
    described = {"positional": [], "keyword": [], "defaults": {}}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            described["positional"].append(name)
        elif parameter.kind is parameter.KEYWORD_ONLY:
            described["keyword"].append(name)
        if parameter.default is not parameter.empty:
            described["defaults"][name] = repr(parameter.default)
    return described


def key_paths(document, path=""):
    """Such as `.ranks[].memory.policy`, for every key at every depth."""
    paths = set()
    if isinstance(document, dict):
        for key, value in document.items():
            paths.add(f"{path}.{key}")
            if key not in _FREE_KEYS:
                paths |= key_paths(value, f"{path}.{key}")
    elif isinstance(document, list):
        for item in document:
            paths |= key_paths(item, f"{path}[]")
    return paths


def assert_keeps_keys(command, document):
    """`command` is an entry of json-keys.json, and `document` what it prints now."""
    lost = set(released("json-keys.json")[command]) - key_paths(document)
    assert not lost, f"`rankpin {command}` no longer prints {sorted(lost)}"
