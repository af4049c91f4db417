import inspect

import pytest

import simmer
from simmer import InputError
from simmer.budget import Budget
from simmer.options import COMMAND_OPTIONS, Options, list_options, parse_options


def parse_job(command="reduce", **values):
    return parse_options(command, {"model": "net.py:Net", "data": "photos", "out": "out"} | values)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("flash", "128KiB", 131072),
        ("flash", "1.5 mib", 1572864),
        ("ram", "64K", 65536),
        ("ram", "0x2000", 8192),
        ("ram", 1000, 1000),
        ("cycles", "8.2M", 8_200_000),
        ("cycles", "1e6", 1_000_000),
        ("time", "20min", 1200),
        ("clock", "80MHz", 80e6),
        ("size", "96X128", (96, 128)),
        ("size", 32, (32, 32)),
        ("mean", "(0.5, 0.25, 0)", (0.5, 0.25, 0)),
        ("rank", [35, 3, 3], (35, 3, 3)),
        ("reduction", "POD", "pod"),
        ("training_plan", '{"a-count": 1, "b_counts": [2]}', {"a_count": 1, "b_counts": (2,)}),
    ],
)
def test_parse_options_converts_values(key, value, expected):
    assert getattr(parse_job(**{key: value}), key) == expected


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("flash", bad) for bad in ("", "-1", "0", "12 parsecs", "1,5MiB", "nan", True)],
        *[("name", bad) for bad in ("9lives", "a-b", "x; y", "simmer", "string", "é", "")],
        ("latency", "100"),
        ("size", "0"),
        ("size", "99999"),
        ("std", "0"),
        ("mean", "1,2"),
        ("epochs", "-1"),
        ("cut", "1.5"),
        ("head", "mlp"),
        ("head", "\udce9"),
        ("data", ""),
        ("recipe", {"flash": 1}),
    ],
)
def test_invalid_value_names_its_option(key, value):
    with pytest.raises(InputError, match=f"--{key} cannot be") as error:
        parse_job(**{key: value})
    assert "None" not in str(error.value)


@pytest.mark.parametrize(("value", "expected"), [("0", 0), (0.0, 0), ("0%", 0), ("30%", 0.3), (1, 1)])
def test_fraction_may_be_zero(value, expected):
    assert parse_options("predict", {"min_score": value}).min_score == expected


def test_latency_becomes_a_cycle_limit():
    options = Options.from_command(parse_job(clock="80MHz", latency="100ms", cycles="9M", target="host"))
    assert (options.budget, options.core.name) == (Budget(cycles=8_000_000), "host")
    with pytest.raises(InputError, match="--clock"):
        Options.from_command(parse_job(latency="1s"))


def test_pce_head_rejects_a_width():
    with pytest.raises(InputError, match="--head fnn"):
        parse_job(head="pce", head_width=8)


def test_explicit_values_override_a_recipe(tmp_path):
    recipe = tmp_path / "r.toml"
    recipe.write_bytes(b'\xef\xbb\xbfRam = "1KiB"\r\n\r\nhead-width = 7\r\nseed = 3\r\n')
    options = parse_job(recipe=recipe, seed="4")
    assert (options.ram, options.head_width, options.seed) == (1024, 7, 4)
    assert parse_job("train", recipe=recipe) == parse_job("train", seed=3)


@pytest.mark.parametrize(("text", "cause"), [("falsh = 1", "did you mean flash"), ("flash = 1KiB", "line 1")])
def test_invalid_recipe_names_the_cause(tmp_path, text, cause):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        parse_job(recipe=tmp_path / "r.toml")


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_api_signature_and_docstring_match_the_option_model(command):
    function, options = getattr(simmer, command), list_options(command)
    parameters = inspect.signature(function).parameters
    assert parameters.keys() - {"folder", "pictures"} == {*options, "recipe"}
    for key, option in options.items():
        assert parameters[key].default is None  # Any other default would override a recipe.
        assert parameters[key].annotation is not inspect.Parameter.empty
        assert f"{key}: {option.help}" in function.__doc__


def test_api_rejects_an_unknown_keyword():
    with pytest.raises(InputError, match="reduce has no option 'falsh'; did you mean flash"):
        simmer.reduce("net.py:Net", "photos", "out", falsh="1KiB")
