"""The `cvr cache` command: show the cache's size, or erase all or part of it."""

import shutil
from pathlib import Path
from typing import Annotated

from typer import Option

from cvr_llm.cli.console import format_count, print_stdout
from cvr_llm.paths import expand_user


def cache(
    clear: Annotated[
        bool, Option("--clear", help="Erase the whole cache. It is recomputed when needed.")
    ] = False,
    forget: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="Erase all that was cached from the files under DIR."),
    ] = None,
) -> None:
    """Show or clear the cache.

    Corrections, exemplars and label descriptions are not part of it.
    """
    from cvr_llm import config
    from cvr_llm.storage.erasure import erase_all, erase_path

    for directory in forget or []:
        file_count = erase_path(Path(expand_user(directory)))
        print_stdout(f"Forgot {format_count(file_count, 'file')} in {directory}.")
    if clear:
        erase_all()
        shutil.rmtree(config.get_converted_models_directory(), ignore_errors=True)
        # The benchmark images that `tune-captioner` downloaded.
        shutil.rmtree(config.get_cache_directory() / "pictures", ignore_errors=True)
    _print_usage()


def _print_usage() -> None:
    from cvr_llm import config
    from cvr_llm.storage import cache as result_cache
    from cvr_llm.storage import embedding_store, file_hashes
    from cvr_llm.storage.key_value import transcripts

    file_count, hash_bytes = file_hashes.get_usage()
    embedding_count, embedding_bytes = embedding_store.get_usage()
    text_count, text_bytes = transcripts.get_usage()
    result_count, result_bytes = result_cache.get_usage()
    index_size = _format_megabytes(hash_bytes + embedding_bytes)
    contents = f"{format_count(file_count, 'file')}, {format_count(embedding_count, 'embedding')}"
    result_size = _format_megabytes(result_bytes)
    max_size = _format_megabytes(result_cache.get_max_bytes())
    models_size = _format_directory_size(config.get_converted_models_directory())
    uploads_size = _format_directory_size(config.get_uploads_directory())
    print_stdout(f"Cache: {config.get_cache_directory()}")
    print_stdout(f"  index, {index_size}: {contents}")
    print_stdout(f"  text of {format_count(text_count, 'file')}, {_format_megabytes(text_bytes)}")
    print_stdout(f"  {format_count(result_count, 'result')}, {result_size} of at most {max_size}")
    print_stdout(f"  converted models, {models_size}")
    print_stdout(f"Data, which is never cleared: {config.get_data_directory()}")
    print_stdout(f"  pictures/, copies of images that were passed as bytes, {uploads_size}")


def _format_directory_size(directory: Path) -> str:
    files = (path for path in directory.rglob("*") if path.is_file())
    return _format_megabytes(sum(file.stat().st_size for file in files))


def _format_megabytes(byte_count: int) -> str:
    return f"{byte_count / 1e6:,.1f} MB"
