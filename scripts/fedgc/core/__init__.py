"""The foundations that every other package uses. This package imports none of them.

Read `arrays` for the array types and the conventions on time, and `messages` for errors, warnings
and progress bars. The other modules are independent tools, to be read when they come up.
`regression` has lagged moments for least squares, `time_axis` has timestamps and their alignment,
and `compiled` compiles loops with numba. `storage` writes files safely, and `codec` stores models
and messages in them. `privacy` has the Gaussian mechanism, and `plotting` the figures' style.
"""
