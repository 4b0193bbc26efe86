"""The exact generalisation error of federated systems on finite alphabets.

This is the public face of the package. See docs/generalization.md.
"""

from fedgc.finite.analysis import analyse, gibbs, gibbs_within, hypothesis_tests
from fedgc.finite.composition import compose
from fedgc.finite.system import Client, Source, System, fedavg

__all__ = [
    "Client",
    "Source",
    "System",
    "analyse",
    "compose",
    "fedavg",
    "gibbs",
    "gibbs_within",
    "hypothesis_tests",
]
