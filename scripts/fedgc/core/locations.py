"""Where the workflow's own files are, in a checkout and in an installed package."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
PROJECT = PACKAGE / "_project" if (PACKAGE / "_project").is_dir() else PACKAGE.parents[1]
WORKFLOW = PROJECT / "workflow"
# A command leaves this file in a results folder that it writes to.
OVERWRITTEN = ".overwritten"
