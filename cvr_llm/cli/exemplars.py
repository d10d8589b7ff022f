"""`cvr exemplars`: add, list, export and remove the exemplars of a pool."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from cvr_llm.cli import options
from cvr_llm.cli.console import print_stderr, print_stdout, print_table, show_progress
from cvr_llm.errors import InputError

if TYPE_CHECKING:
    from cvr_llm.retrieval.pools.pool import ExemplarPool

app = Typer(help="Manage pools of few-shot exemplars for `ask`.", no_args_is_help=True)
PoolName = Annotated[str, Option("--pool", metavar="NAME", help="The name of the pool.")]


@app.command("add")
def add_exemplars(
    items: Annotated[Path, Argument(help="An items file: one JSON object a line.")],
    pool_name: PoolName,
    gold: Annotated[
        bool, Option("--gold", help="Store the file's answers, not a model's.")
    ] = False,
    method: Annotated[
        str,
        Option(
            "--method", help="The method that the pool is for: paper, or icl for plain captions."
        ),
    ] = "paper",
    model: options.Model = None,
    reasoner: options.Reasoner = None,
    captioner: options.Captioner = None,
    clip: options.Clip = None,
    encoder: options.Encoder = None,
    exact: options.Exact = False,
    trace: options.Trace = False,
) -> None:
    """Answer each item, and store it as an exemplar.

    Adding an item again replaces it.
    """
    from cvr_llm.agent.reasoning.settings import ReasoningSettings
    from cvr_llm.graphs.exemplars import fill_pool
    from cvr_llm.retrieval.pools.pool import ExemplarPool
    from cvr_llm.storage.items import read_items

    models = options.omit_unset(model=model, reasoner=reasoner, captioner=captioner)
    models |= options.omit_unset(clip=clip, encoder=encoder)
    settings = ReasoningSettings(**models | options.omit_unset(method=method, exact=exact))
    with show_progress() as update_progress:
        errors = fill_pool(
            ExemplarPool(pool_name),
            read_items(items),
            settings,
            gold=gold,
            progress=update_progress,
        )
    for item_id, error in errors.items():
        print_stderr(f"Skipped {item_id}: {error}")
    print_stdout(f'Pool "{pool_name}" holds {len(ExemplarPool(pool_name))} exemplars.')
    if errors:
        raise Exit(1)


@app.command("list")
def list_exemplars(
    pool_name: Annotated[str | None, Option("--pool", help="List this pool's exemplars.")] = None,
) -> None:
    """List the pools, or the exemplars of one pool."""
    from cvr_llm.retrieval.pools.pool import ExemplarPool, list_pool_names

    if pool_name is None:
        pools = map(ExemplarPool, list_pool_names())
        print_table(
            ["pool", "exemplars", "encoder"],
            [[pool.name, len(pool), pool.get_encoder_name()] for pool in pools],
        )
        return
    rows = [
        [exemplar.id, "gold" if exemplar.gold else "model", exemplar.answer, exemplar.question]
        for exemplar in _get_existing_pool(pool_name).list_exemplars()
    ]
    print_table(["id", "labelled by", "answer", "question"], rows)


@app.command("export")
def export_pool(
    pool_name: PoolName,
    out: Annotated[
        Path | None, Option("--out", metavar="FILE", help="Default: print them.")
    ] = None,
) -> None:
    """Write a pool as an items file.

    It has descriptions in place of images.
    """
    from cvr_llm.storage.atomic import check_writable
    from cvr_llm.storage.overwrite_guard import write_output

    lines = "".join(
        json.dumps(exemplar.to_item()) + "\n"
        for exemplar in _get_existing_pool(pool_name).list_exemplars()
    )
    if out is None:
        print(lines, end="")
        return
    check_writable(out, ".jsonl")
    with write_output(out, f'pool "{pool_name}"') as temp_path:
        temp_path.write_text(lines)


@app.command("remove")
def remove_exemplars(
    pool_name: PoolName,
    ids: Annotated[list[str] | None, Argument(help="The exemplars to remove.")] = None,
    remove_all: Annotated[bool, Option("--all", help="Remove the whole pool.")] = False,
) -> None:
    """Remove some exemplars, or a whole pool."""
    if bool(ids) == remove_all:
        raise InputError("Name the ids to remove, or give --all to remove the whole pool.")
    pool = _get_existing_pool(pool_name)
    if ids:
        pool.remove_exemplars(ids)
    else:
        pool.delete()
    print_stdout(f'Pool "{pool_name}" holds {len(pool)} exemplars.')


def _get_existing_pool(name: str) -> ExemplarPool:
    from cvr_llm.retrieval.pools.pool import ExemplarPool, list_pool_names

    if not (pool := ExemplarPool(name)).exists():
        raise InputError(
            f'There is no pool "{name}". Pools: {", ".join(list_pool_names()) or "none"}.'
        )
    return pool
