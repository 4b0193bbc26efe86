"""What the Snakefile needs to plan jobs. Nothing here imports a numerical library."""
