"""The workflow: its settings, the planning of jobs, and what each job does."""
