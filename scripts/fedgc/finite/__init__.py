"""The exact generalisation error of federated systems on finite alphabets.

This package is public, and ``__all__`` lists its interface. Read `system` for how a federated
system is described. `composition` reduces it to one learning algorithm for each client, and
`analysis` computes that algorithm's generalisation error and its closed forms.
docs/generalization.md has a worked example.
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
