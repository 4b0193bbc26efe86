"""The report: one self-contained HTML page with a data set's results.

Start with `page`, which gathers the results and renders the Jinja templates in this folder. `links`
prepares the sections on tags, changes and oscillations, and `events` the section on the monitor's
events. Nothing here estimates anything.
"""
