# Snakemake finds this profile beside the Snakefile, from any working folder.

# The links do not rest on the FedGC study, and must not fail with it.
keep-going: true
