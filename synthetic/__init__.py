"""Studies of the theory. `wring synthetic` draws the figures; these scripts print the tables of docs/theory.md."""
