"""The generalisation error of FedGC's clients: how much worse a model does on unseen data.

Start with `holdout`, which estimates the error by cross-validation in blocks of time. `gaussian`
has the closed forms that hold when the trained model is Gaussian. `learning_curves` uses them to
follow the error over samples and rounds, and `plots` draws those curves. docs/generalization.md
explains the method.
"""
