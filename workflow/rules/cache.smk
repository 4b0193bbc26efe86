# Cached twins of the costly rules, for the data sets that may go into the shared cache. Snakemake
# caches whole rules, and anyone can read the entries, so private data needs rules apart.


SHAREABLE = any_of(name for name, dataset in DATASETS.items() if dataset.cache)

# A cluster job parses this file again, and must find the rule that it was sent to run.
if RUN.uses_cache or RUN.is_cluster_job:

    use rule normalise_record as normalise_record_cached with:
        wildcard_constraints:
            dataset=SHAREABLE,
        cache: RUN.uses_cache

    use rule identify_model as identify_model_cached with:
        wildcard_constraints:
            dataset=SHAREABLE,
        cache: RUN.uses_cache

    use rule train_process as train_process_cached with:
        wildcard_constraints:
            dataset=SHAREABLE,
        cache: RUN.uses_cache

    use rule summarise_generalization as summarise_generalization_cached with:
        wildcard_constraints:
            dataset=SHAREABLE,
        cache: RUN.uses_cache

    ruleorder: summarise_generalization_cached > summarise_generalization
    ruleorder: normalise_record_cached > normalise_record
    ruleorder: identify_model_cached > identify_model
    ruleorder: train_process_cached > train_process
