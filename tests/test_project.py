"""Files that must agree with each other, and the direction of imports."""

import re

import pytest
import yaml

from fedgc.pipeline.datasets import merge_settings, resolve
from support import reference
from support.shared_data import ROOT

# Each package with those that it imports directly. What they import is open to it too.
ARROWS = {
    "migrations": [],
    "core": ["migrations"],
    "settings": ["core"],
    "reading": ["settings"],
    "links": ["reading"],
    "monitor": ["links"],
    "exchange": ["links"],
    "federated": ["reading"],
    "generalization": ["federated"],
    "finite": ["core"],
    "plant": ["monitor", "exchange"],
    "outputs": ["plant"],
    "report": ["plant", "generalization"],
    "api": ["report", "finite"],
    "studies": ["api"],
    "pipeline": ["studies", "outputs"],
    "cli": ["pipeline"],
}


def open_to(package):
    return {package}.union(*map(open_to, ARROWS[package]))


def text(name):
    return (ROOT / name).read_text(encoding="utf-8")


def test_imports_point_one_way():
    library = ROOT / "scripts/fedgc"
    for module in [*library.glob("[a-z]*.py"), *library.glob("*/*.py")]:
        own = module.relative_to(library).parts[0].removesuffix(".py")
        imported = set(re.findall(r"^\s*(?:from|import) fedgc\.(\w+)", text(module), re.MULTILINE))
        assert imported <= open_to(own), module
        assert "studies" not in imported or own in ("studies", "pipeline"), module


def test_the_library_is_one_folder_deep():
    assert not list(ROOT.glob("scripts/fedgc/*/*/*.py"))


def test_the_default_configuration_and_its_reference_are_the_schemas():
    hint = "run python tests/support/reference.py"
    assert text("config/config.yaml") == reference.default_config(), hint
    assert text("config/README.md") == reference.readme(), hint
    assert (
        resolve(yaml.safe_load(text("config/config.yaml"))).settings
        == resolve({"run": []}).settings
    )


@pytest.mark.parametrize("example", sorted(ROOT.glob("config/*.yaml")), ids=lambda path: path.name)
def test_an_example_configuration_is_valid(example):
    assert resolve(
        merge_settings(yaml.safe_load(text("config/config.yaml")), yaml.safe_load(text(example)))
    ).run


def test_the_conda_environment_has_the_pinned_versions():
    pins = {line.split(";")[0].strip() for line in text("workflow/envs/pins.txt").splitlines()}
    packages = yaml.safe_load(text("workflow/envs/fedgc.yaml"))["dependencies"][-1]["pip"]
    required = re.findall(
        r'"([\w-]+)>', text("pyproject.toml").split("\ndependencies = [")[1].split("]")[0]
    )
    assert set(packages) <= pins
    assert set(required) <= {package.split("==")[0] for package in packages}


def test_the_citation_gives_the_packages_version():
    version = yaml.safe_load(text("CITATION.cff"))["version"]
    assert f'\nversion = "{version}"\n' in text("pyproject.toml")


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest.*$", text("README.md"), re.MULTILINE)
    assert command in text(".ci/run")


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("[a-z]*/*.md"), *ROOT.glob("docs/*/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", text(page)):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
