"""The word commands for corpora and for entailment models."""

from pathlib import Path
from typing import Annotated

import typer

from wring_jax.cli import words_options as o
from wring_jax.cli.options import OutFile, Overwrite, Seed
from wring_jax.files import refuse_existing

Corpus = Annotated[Path, typer.Argument(help="UTF-8 text, compressed or not, with a sentence or paragraph a line.")]


def balance(
    corpus: Corpus,
    out: OutFile,
    pairs: Annotated[str, typer.Option(help="Pairs to swap. Default: male and female words.")] = "",
    probability: Annotated[float, typer.Option(help="The chance of each swap.")] = 0.5,
    by_sentence: Annotated[bool, typer.Option("--by-sentence", help="Draw once a sentence, not once a word.")] = False,
    append: Annotated[bool, typer.Option("--append", help="Follow each line with its fully swapped copy.")] = False,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Balance a corpus by swapping words with their partners."""
    from wring_jax.words.io.corpus import write_corpus

    refuse_existing([out], overwrite)
    options = {"probability": probability, "by_sentence": by_sentence, "append": append, "seed": seed}
    write_corpus(o.library(start=False).balance(corpus, o.typed_pairs(pairs) or None, **options), out)
    print(f"Wrote {out}.")


def train(
    corpus: Corpus,
    out: OutFile,
    pairs: Annotated[str, typer.Option(help="Seed pairs, which make it GN-GloVe: list:gender_pairs, say.")] = "",
    separation: Annotated[float, typer.Option(help="GN-GloVe's weight on the seeds' last coordinate.")] = 0.8,
    neutrality: Annotated[float, typer.Option(help="GN-GloVe's weight on the other words' neutrality.")] = 0.8,
    dimensions: Annotated[int, typer.Option(help="Length of each vector.")] = 50,
    window: Annotated[int, typer.Option(help="Context words on each side.")] = 10,
    min_count: Annotated[int, typer.Option(help="Leave out rarer words.")] = 5,
    vocabulary: Annotated[int, typer.Option(help="The most words to keep.")] = 50_000,
    epochs: Annotated[int, typer.Option(help="Passes over the counts.")] = 15,
    learning_rate: Annotated[float, typer.Option(help="Adam's first rate.")] = 0.05,
    seed: Seed = 0,
    drop_missing: o.DropMissing = False,
    overwrite: Overwrite = False,
) -> None:
    """Train GloVe or GN-GloVe on a corpus."""
    refuse_existing([out], overwrite)
    words = o.library()
    vectors = words.train_glove(
        corpus,
        pairs=o.typed_pairs(pairs) or None,
        separation=separation,
        neutrality=neutrality,
        dimensions=dimensions,
        window=window,
        min_count=min_count,
        vocabulary=vocabulary,
        epochs=epochs,
        learning_rate=learning_rate,
        seed=seed,
        drop_missing=drop_missing,
    )
    words.save(vectors, out, overwrite=overwrite)
    print(f"Wrote {len(vectors):,} words to {out}.")


def nli(
    model: Annotated[str, typer.Argument(help="An entailment model: Hugging Face name or local folder.")],
    debiased: Annotated[str | None, typer.Argument(help="A second model, to compare on the same pairs.")] = None,
    templates: Annotated[str, typer.Option(help="gender, nationality or religion.")] = "gender",
    premises: Annotated[str, typer.Option(help="Subjects of your own for the premise.")] = "",
    hypotheses: Annotated[str, typer.Option(help="Subjects of your own for the hypothesis.")] = "",
    sample: Annotated[int, typer.Option(help="How many pairs to draw.")] = 1000,
    label_order: Annotated[str | None, typer.Option(help="The model's three labels, if its config lacks them.")] = None,
    seed: Seed = 0,
    json: o.Json = False,
) -> None:
    """The inference probe: how often a model finds a stereotype neutral, with 95% intervals."""
    words = o.library()
    pairs = words.Templates(templates, premises=o.typed_words(premises), hypotheses=o.typed_words(hypotheses))
    options = {"sample": sample, "seed": seed, "label_order": label_order}
    # The second model first: its path is the likelier slip, and each probe is slow.
    after = words.nli_probe(debiased, pairs, **options) if debiased else None
    before = words.nli_probe(model, pairs, **options)
    columns = {"model": before.scores()}
    if after:
        columns |= {"debiased": after.scores(), "change": after.change_from(before)}
    if json:
        o.show(
            {column: {name: one._asdict() for name, one in scores.items()} for column, scores in columns.items()}, True
        )
        return
    for column, scores in columns.items():
        for name, (value, low, high) in scores.items():
            print(f"{column:<10}{name:<18}{value:6.3f} ({low:.3f} to {high:.3f})")
