"""The ``fedgc`` command. A subcommand only parses its options, calls the library and saves.

Start with `main`, which picks the subcommand and also runs the workflow. `options` has the options
that several subcommands share. `init` writes a configuration. For separate owners, `site` makes a
message, `show` says what a file reveals, and `combine` does the server's work. `diagnose` checks
new data against a saved model.
"""
