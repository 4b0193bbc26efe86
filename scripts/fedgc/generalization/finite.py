"""The exact generalisation error of federated systems on finite alphabets.

This is the public face of the package. See docs/generalization.md.
"""

from fedgc.generalization.analysis import analyse, hypothesis_tests
from fedgc.generalization.composition import compose
from fedgc.generalization.fedavg import fedavg
from fedgc.generalization.gibbs import gibbs, gibbs_within
from fedgc.generalization.system import Client, Source, System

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
