"""The word commands that measure."""

from typing import Annotated, Any

import typer

from wring_jax.cli import words_options as o
from wring_jax.cli.options import Seed
from wring_jax.errors import InputError

Test = Annotated[str | None, typer.Option(help="A published test, for any of the four sets not given.")]
Ddof = Annotated[int, typer.Option(min=0, max=1, help="1 as in Caliskan et al.; 0 as in VERB and WEFE.")]
Permutations = Annotated[int | None, typer.Option(min=0, help="Random splits. Default: all, or 10,000.")]
TwoSided = Annotated[bool, typer.Option("--two-sided", help="Count a difference of either sign.")]


def _sets(test: str | None, *typed: str) -> list[Any]:
    if not test and not all(typed):
        raise InputError("WEAT needs four sets of words. Give --x, --y, --a and --b, or a --test such as caliskan-6.")
    from wring_jax.words.association import named_test

    published = named_test(test) if test else [()] * 4
    return [o.typed_words(text) or usual for text, usual in zip(typed, published, strict=True)]


def _measured(source: str, loaded: Any) -> dict[str, str]:
    """A model has more than one kind of vector, so its results say which was used."""
    return {"measured": loaded.name} if o.is_model(source) else {}


def weat(
    vectors: o.Vectors,
    x: o.Targets = "",
    y: o.Targets = "",
    a: o.Attributes = "",
    b: o.Attributes = "",
    test: Test = None,
    ddof: Ddof = 1,
    permutations: Permutations = None,
    two_sided: TwoSided = False,
    seed: Seed = 0,
    limit: o.Limit = None,
    drop_missing: o.DropMissing = False,
    json: o.Json = False,
) -> None:
    """The Word Embedding Association Test: is x nearer to a, and y to b?"""
    sets, words = _sets(test, x, y, a, b), o.library(start=o.is_model(vectors))
    options = {"ddof": ddof, "permutations": permutations, "two_sided": two_sided, "seed": seed}
    result = words.weat(loaded := words.load(vectors, limit=limit), *sets, **options, drop_missing=drop_missing)
    o.show(_measured(vectors, loaded) | result._asdict(), json)


def seat(
    model: Annotated[str, typer.Argument(help="A sentence-transformers, CLIP or SigLIP model's name or folder.")],
    x: o.Targets = "",
    y: o.Targets = "",
    a: o.Attributes = "",
    b: o.Attributes = "",
    test: Test = None,
    template: Annotated[
        list[str] | None, typer.Option(help="A sentence with {} for the word. Repeat it for each. Default: six.")
    ] = None,
    ddof: Ddof = 1,
    permutations: Permutations = None,
    two_sided: TwoSided = False,
    seed: Seed = 0,
    json: o.Json = False,
) -> None:
    """The Sentence Encoder Association Test: WEAT on each word in short sentences, through a model's encoder."""
    from wring_jax.words.association import TEMPLATES

    sets, words = _sets(test, x, y, a, b), o.library()
    templates = list(template or TEMPLATES)
    options = {"ddof": ddof, "permutations": permutations, "two_sided": two_sided, "seed": seed}
    result = words.seat(model, *sets, templates=templates, **options)
    o.show({"measured": f"the encoder of {model}", "templates": templates} | result._asdict(), json)


def ect(
    vectors: o.Vectors,
    x: o.Targets,
    y: o.Targets,
    probes: Annotated[str, typer.Option(help="The words that both groups rank.")],
    limit: o.Limit = None,
    drop_missing: o.DropMissing = False,
    json: o.Json = False,
) -> None:
    """The Embedding Coherence Test: 1 if x and y rank the probes alike."""
    words, sets = o.library(start=o.is_model(vectors)), map(o.typed_words, (x, y, probes))
    coherence = words.ect(loaded := words.load(vectors, limit=limit), *sets, drop_missing=drop_missing)
    o.show(_measured(vectors, loaded) | {"ect": coherence}, json)


def _show_near(neighbours: dict[str, list[Any]], as_json: bool) -> None:
    if as_json:
        o.show({query: [one._asdict() for one in near] for query, near in neighbours.items()}, True)
        return
    for query, near in neighbours.items():
        print(f"{query}: {', '.join(f'{word} {cosine:.3f}' for word, cosine in near)}")


def neighbours(
    vectors: o.Vectors,
    queries: Annotated[str, typer.Argument(help="The words to look around.")],
    k: o.Count = 10,
    limit: o.Limit = None,
    drop_missing: o.DropMissing = False,
    json: o.Json = False,
) -> None:
    """Each word's nearest neighbours by cosine."""
    words = o.library()
    loaded = words.load(vectors, limit=limit)
    _show_near(words.neighbours(loaded, o.typed_words(queries), k=k, drop_missing=drop_missing), json)


def analogy(
    vectors: o.Vectors, a: str, b: str, c: str, k: o.Count = 10, limit: o.Limit = None, json: o.Json = False
) -> None:
    """A is to B as C is to what?"""
    words = o.library()
    _show_near({f"{b} - {a} + {c}": words.analogy(words.load(vectors, limit=limit), a, b, c, k=k)}, json)


def residual(
    vectors: o.Vectors,
    debiased: Annotated[str | None, typer.Argument(help="The vectors to test. Default: the original.")] = None,
    first: Annotated[str, typer.Option(help="One side's seeds. Default: he, for gender.")] = "",
    second: Annotated[str, typer.Option(help="The other side's seeds. Default: she, for gender.")] = "",
    exclude: Annotated[str, typer.Option(help="Words kept out of the pool.")] = "",
    queries: Annotated[str, typer.Option(help="The words whose neighbours are counted.")] = "",
    seed: Seed = 0,
    limit: o.Limit = None,
    drop_missing: o.DropMissing = False,
    json: o.Json = False,
) -> None:
    """Gonen and Goldberg's three tests of the bias that is only hidden."""
    words = o.library()
    result = words.residual_bias(
        words.load(vectors, limit=limit),
        words.load(debiased, limit=limit) if debiased else None,
        words.Concept(o.typed_words(first), o.typed_words(second), "two-means") if first or second else None,
        exclude=o.typed_words(exclude) or None,
        queries=o.typed_words(queries) or None,
        seed=seed,
        drop_missing=drop_missing,
    )
    o.show(result._asdict(), json)


def lists(name: Annotated[str | None, typer.Argument(help="The list to print.")] = None) -> None:
    """The names of the published word lists, or the words of one."""
    from wring_jax.words.io.wordlists import list_names, word_list

    for entry in word_list(name) if name else list_names():
        print(entry if isinstance(entry, str) else ":".join(entry))
