"""Checks that the manual's commands and snippets work, and that its tables match the source."""

import dataclasses
import doctest
import re
import shlex
import tomllib
import typing

import pytest
from PIL import Image
from pydantic import BaseModel

from simmer import cli, limits
from simmer.cores import CORES
from simmer.options import COMMAND_OPTIONS, format_flag, list_options, parse_options
from simmer.pipeline.training_plan import TrainingPlan
from simmer.report import schema
from support import sample_models
from support.c_builds import STRICT
from support.firmware import write_firmware
from support.sample_models import ROOT, run_command
from support.stripes import NETWORK, generate_stripes

DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "examples/README.md", *sorted(DOCS.rglob("*.md"))]
PLAN_KEYS = {field.name for field in dataclasses.fields(TrainingPlan)}
SHORT_TRAINING_FLAGS = {"train": ["--epochs", "12"], "reduce": ["--epochs", "2"]}


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def parametrize_pages(language=None):
    """Return a decorator that runs a test on every page, or on those with code in `language`."""
    pages = [page for page in PAGES if not language or find_code_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def find_commands(text):
    lines = re.findall(r"^ *simmer ((?:.*\\\n)*.*)", text, re.MULTILINE)
    return [shlex.split(line.replace("\\\n", ""), comments=True) for line in lines]


def read_table_rows(page, first_header):
    """Return the cells of each row in the tables of `page` whose first column is `first_header`."""
    tables = re.findall(rf"^\| {first_header} \|.*\n\|-.*\n((?:\|.*\n)+)", page.read_text(), re.MULTILINE)
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in "".join(tables).splitlines()]


def find_code_spans(text):
    return set(re.findall(r"`([^`\n]+)`", text))


def collect_schema_keys(annotation):
    """Return the JSON keys of every model that `annotation` contains, at any depth."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return set().union(*map(collect_schema_keys, typing.get_args(annotation)))
    fields = {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
    return set(fields).union(*map(collect_schema_keys, fields.values()))


@pytest.fixture(scope="module")
def walkthrough_directory(tmp_path_factory):
    """Return a directory in which the walkthrough's commands have run, with short training."""
    directory = tmp_path_factory.mktemp("walkthrough")
    (directory / "net.py").write_text(NETWORK)
    for index, (image, label) in enumerate(zip(*generate_stripes(300), strict=True)):
        path = directory / "photos" / ("bread", "fish", "pizza")[label] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        for arguments in find_commands("".join(find_code_blocks(DOCS / "guide/walkthrough.md", "sh"))):
            assert cli.main([*arguments, *SHORT_TRAINING_FLAGS.get(arguments[0], [])]) == 0, arguments
    return directory


def test_commands_have_valid_options(monkeypatch):
    monkeypatch.chdir(ROOT)
    commands = find_commands("".join(page.read_text() for page in PAGES))
    assert commands
    for arguments in commands:
        values = vars(cli.build_parser().parse_args(arguments))
        keys = (*list_options(values["command"]), "recipe")
        parse_options(values["command"], {key: values[key] for key in keys})


@parametrize_pages()
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_source_paths_in_contributor_pages_exist():
    text = "".join(page.read_text() for page in (ROOT / "CONTRIBUTING.md", *DOCS.glob("internals/*.md")))
    paths = [span for span in find_code_spans(text) if re.fullmatch(r"[\w/]+\.(py|h|jinja)", span)]
    assert paths
    roots = ROOT, ROOT / "python/simmer"
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in DOCS.rglob("*.md") if f"({page.relative_to(ROOT)})" not in readme] == []


@parametrize_pages("c")
def test_c_snippets_compile(page, walkthrough_directory, tmp_path):
    detector = sample_models.build_detector()
    write_firmware(
        tmp_path, detector.graph, name="fridge", labels=detector.labels, decoding=detector.decoding
    )
    (tmp_path / "snippets.c").write_text("\n".join(find_code_blocks(page, "c")))
    includes = ["-I", walkthrough_directory / "oven/firmware", "-I", tmp_path]
    run_command("arm-none-eabi-gcc", "-mcpu=cortex-m4", *STRICT, *includes, "-c", "snippets.c", cwd=tmp_path)


@parametrize_pages("pycon")
def test_python_snippets_print_the_documented_results(page, walkthrough_directory, monkeypatch):
    monkeypatch.chdir(walkthrough_directory)
    source = "\n".join(find_code_blocks(page, "pycon"))
    examples = doctest.DocTestParser().get_doctest(source, {}, page.name, str(page), 0)
    results = doctest.DocTestRunner(verbose=False).run(examples)
    assert results.attempted and not results.failed


def test_python_snippets_are_all_doctests():
    assert [page for page in PAGES if find_code_blocks(page, "python")] == []


def test_recipes_have_valid_options(tmp_path):
    recipes = [block for page in PAGES for block in find_code_blocks(page, "toml")]
    recipes += [path.read_text() for path in (ROOT / "models").glob("*.toml")]
    for recipe in recipes:
        (tmp_path / "recipe.toml").write_text(recipe)
        options = parse_options("reduce", {"recipe": tmp_path / "recipe.toml", "out": "out"})
        assert options.model == tomllib.loads(recipe)["model"]
        assert set(options.training_plan or ()) <= PLAN_KEYS


def test_option_table_matches_the_options():
    expected = {
        (f"{format_flag(key)} {option.metavar}".replace("MODEL MODEL", "MODEL"), command)
        for command in COMMAND_OPTIONS
        for key, option in list_options(command).items()
    }
    rows = read_table_rows(DOCS / "reference/commands.md", "Option")
    actual = {(flag.strip("`"), command) for flag, commands, _ in rows for command in commands.split(", ")}
    assert actual == expected


def test_limit_table_matches_the_limits():
    values = " ".join(value for _, value in read_table_rows(DOCS / "reference/commands.md", "Quantity"))
    expected = [value for name, value in vars(limits).items() if name.startswith("MAX_")]
    actual = re.findall(r"\d[\d,]*", values.replace("2 GiB", str(2 << 30)))
    assert sorted(int(number.replace(",", "")) for number in actual) == sorted(expected)


def test_target_table_matches_the_cores():
    rows = read_table_rows(DOCS / "reference/targets.md", "Target")
    assert find_code_spans(" ".join(row[0] for row in rows)) == set(CORES)


def test_report_page_matches_the_schema():
    page = DOCS / "reference/report.md"
    models = schema.Report, schema.VerifyResult, schema.TrainResult, schema.InspectResult, schema.Prediction
    schema_keys = PLAN_KEYS.union(*map(collect_schema_keys, models))
    assert schema_keys - find_code_spans(page.read_text()) == set()
    assert find_code_spans(" ".join(row[0] for row in read_table_rows(page, "Key"))) - schema_keys == set()
