"""How often each method amplifies an unconsidered bias, by dimension and number of groups.

Command: python -m synthetic.monte_carlo
Cost: about ten seconds.
Expected: about half of all cases for every method when the query is unrelated to the concepts (ω = 0). When it leans
to both (ω = 1), projection's share nears 100% as the dimension grows, and WRING's stays at or under half.
"""

from wring_jax.report.synthetic import monte_carlo_table


def main() -> None:
    table = monte_carlo_table()
    for figure in ("rate", "moved_more", "mean_change"):
        wide = table.pivot(index=["omega", "groups", "method"], columns="dim", values=figure)
        print(figure, wide.round(3).to_string(), sep="\n", end="\n\n")


if __name__ == "__main__":
    main()
