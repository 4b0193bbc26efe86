"""The generalisation error of FedGC's clients: their risk on new data minus that on training data.

docs/generalization.md explains the method.

- `gaussian` has closed forms for a client's risk and for the distribution of its trained θ.
- `holdout` estimates the error by blocked cross-validation, and gives a verdict for each process.
- `learning_curves` tabulates the error against samples, rounds and temperature.
- `plots` draws those curves.
"""
