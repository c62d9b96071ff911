"""The word commands that measure."""

from typing import Annotated, Any

import typer

from wring_jax.cli import words_options as o
from wring_jax.cli.options import Seed
from wring_jax.errors import InputError


def weat(
    vectors: o.Vectors,
    x: o.Targets = "",
    y: o.Targets = "",
    a: o.Attributes = "",
    b: o.Attributes = "",
    test: Annotated[str | None, typer.Option(help="A published test, for any of the four sets not given.")] = None,
    ddof: Annotated[int, typer.Option(min=0, max=1, help="1 as in Caliskan et al.; 0 as in VERB and WEFE.")] = 1,
    permutations: Annotated[int | None, typer.Option(min=0, help="Random splits. Default: all, or 10,000.")] = None,
    two_sided: Annotated[bool, typer.Option("--two-sided", help="Count a difference of either sign.")] = False,
    seed: Seed = 0,
    limit: o.Limit = None,
    drop_missing: o.DropMissing = False,
    json: o.Json = False,
) -> None:
    """The Word Embedding Association Test: is x nearer to a, and y to b?"""
    if not test and not all((x, y, a, b)):
        raise InputError("WEAT needs four sets of words. Give --x, --y, --a and --b, or a --test such as caliskan-6.")
    words = o.library()
    published = words.association.named_test(test) if test else [()] * 4
    sets = [o.typed_words(typed) or usual for typed, usual in zip((x, y, a, b), published, strict=True)]
    options = {"ddof": ddof, "permutations": permutations, "two_sided": two_sided, "seed": seed}
    o.show(words.weat(words.load(vectors, limit=limit), *sets, **options, drop_missing=drop_missing)._asdict(), json)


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
    words, sets = o.library(), map(o.typed_words, (x, y, probes))
    o.show({"ect": words.ect(words.load(vectors, limit=limit), *sets, drop_missing=drop_missing)}, json)


def _show_near(found: dict[str, list[Any]], as_json: bool) -> None:
    if as_json:
        o.show({query: [one._asdict() for one in near] for query, near in found.items()}, True)
        return
    for query, near in found.items():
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
    first: Annotated[str, typer.Option(help="One side's seeds. Default: he.")] = "",
    second: Annotated[str, typer.Option(help="The other side's seeds. Default: she.")] = "",
    exclude: Annotated[str, typer.Option(help="Words kept out of the pool.")] = "",
    queries: Annotated[str, typer.Option(help="The words whose neighbours are counted.")] = "",
    seed: Seed = 0,
    limit: o.Limit = None,
    drop_missing: o.DropMissing = False,
    json: o.Json = False,
) -> None:
    """Gonen and Goldberg's three tests of the bias that is only hidden."""
    words = o.library()
    found = words.residual_bias(
        words.load(vectors, limit=limit),
        words.load(debiased, limit=limit) if debiased else None,
        words.Concept(o.typed_words(first), o.typed_words(second), "two-means") if first or second else None,
        exclude=o.typed_words(exclude) or None,
        queries=o.typed_words(queries) or None,
        seed=seed,
        drop_missing=drop_missing,
    )
    o.show(found._asdict(), json)


def lists(name: Annotated[str | None, typer.Argument(help="The list to print.")] = None) -> None:
    """The names of the published word lists, or the words of one."""
    from wring_jax.words.io.wordlists import list_names, word_list

    for entry in word_list(name) if name else list_names():
        print(entry if isinstance(entry, str) else ":".join(entry))
