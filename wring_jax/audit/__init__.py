"""The retrieval audit. Start at `run_audit` in api.py, which takes five steps.

1. Prepare: inputs/ and splits.py.
2. Edit: evidence.py and core.py.
3. Rank: core.py, with oracle.py.
4. Measure: core.py, with scan.py and permutation_test.py. sweep.py runs steps 2 to 4, and fills totals.py.
5. Summarise: summary.py, tables.py and result.py.
"""
