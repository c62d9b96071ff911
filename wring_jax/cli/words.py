"""`wring words`: the commands for word vectors."""

import typer

from wring_jax.cli import words_edit, words_measure, words_train

command = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Measure and debias word vectors. A list of words is W,W or list:NAME or file:PATH; pairs are W:W,W:W.",
)

for _function in (
    words_measure.weat,
    words_measure.seat,
    words_measure.ect,
    words_measure.neighbours,
    words_measure.analogy,
    words_measure.residual,
    words_measure.lists,
    words_edit.subspace,
    words_edit.debias,
    words_edit.audit,
    words_edit.convert,
    words_edit.debias_model,
    words_train.balance,
    words_train.train,
    words_train.nli,
):
    command.command()(_function)
