import json
import re
from html.parser import HTMLParser

import pytest
from pydantic import ValidationError

from simmer.report.html import MAX_MATRIX_CLASS_COUNT, ErrorSample, render_html
from simmer.report.schema import Report
from simmer.units import format_bytes, format_count
from support.stripes import CLASSES, generate_stripes


@pytest.fixture
def fields(reduced_project):
    return json.loads((reduced_project / "out/report.json").read_text())


def split_sections(page):
    """Return the text items of each section of `page` by heading. The first section's heading is ''."""
    sections = {}
    for index, markup in enumerate(page.partition("</h1>")[2].split("<h2>")):
        items, parser = [], HTMLParser()
        parser.handle_data = items.append
        parser.feed(markup)
        items = [item.strip() for item in items if item.strip()]
        sections[items.pop(0) if index else ""] = items
    return sections


def test_schema_round_trips_a_report_and_rejects_an_unknown_key(fields):
    assert Report(**fields).to_dict() == fields
    with pytest.raises(ValidationError, match=r"plan\.unknown"):
        Report(**fields | {"plan": fields["plan"] | {"unknown": 1}})


def test_page_is_offline_and_escapes_labels(reduced_project):
    page = (reduced_project / "out/report.html").read_text()
    assert "&lt;b&gt;&#34;across" in page
    assert CLASSES[0] not in page
    sources = re.findall(r'(?:src|href)="(.*?)"', page)
    assert sources and all(source.startswith("data:") for source in sources)


def test_page_shows_the_values_of_the_report(fields):
    costs = {"flash_bytes": 2048, "ram_bytes": 512, "cycles": 3_000_000}
    candidates = [
        {"description": "narrow", "accuracy": 0.8, "epochs": 0.5, "chosen": False, **costs},
        {"description": "wide", "accuracy": 0.9, "epochs": 2, "chosen": True, **costs},
    ]
    fields["search"] = {"budget": fields["budget"], "binds": "flash", "candidates": candidates}
    fields["accuracy"] = {"teacher": 0.94, "epoch0": 0.5, "float": 0.93, "int8": 0.925}
    fields["confusion"] = [[0, 0, 11], [0, 2, 3], [1, 1, 12], [2, 2, 13]]
    sample = ErrorSample(generate_stripes(1)[0][0], "down, predicted as across")
    sections = split_sections(render_html(Report(**fields), [sample]))
    assert sections[""][:2] == ["No budget was given", "Parity passed: no byte differs"]
    assert {"92.50%", format_bytes(fields["flash_bytes"]), format_count(fields["cycles"])} <= set(
        sections[""]
    )
    assert " ".join(sections["From teacher to int8: accuracy"][1:]) == (
        "teacher 94.00% epoch 0 50.00% float 93.00% int8 in C 92.50%"
    )
    assert sections["Confusion matrix"][4:] == [CLASSES[0], "11", "3", CLASSES[1], "12", CLASSES[2], "13"]
    assert sample.caption in sections["Largest errors"]
    assert {layer["name"] for layer in fields["plan"]["layers"]} <= set(
        sections["Flash and cycles of each layer"]
    )
    assert format_bytes(fields["plan"]["arena_bytes"]) in sections["The arena over time"][0]
    assert "The first 8 modes" in sections["Spectrum of the POD reduction"][0]
    assert "wide 2 90.00% 2.0 KiB 512 B 3.00 M narrow 0.5" in " ".join(sections["The search's candidates"])


def test_page_lists_confusions_for_many_classes(fields):
    labels = [f"class {index}" for index in range(MAX_MATRIX_CLASS_COUNT + 1)]
    page = render_html(Report(**fields | {"labels": labels, "confusion": [[0, 0, 9], [7, 3, 2]]}))
    assert split_sections(page)["Most frequent confusions"][3:] == ["class 7", "class 3", "2"]
