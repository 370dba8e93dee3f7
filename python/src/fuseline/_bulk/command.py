"""The command line of `python -m fuseline`."""

import argparse
import dataclasses
import logging
import signal
import sys
from pathlib import Path

from tqdm import tqdm

from .. import _options
from .._client import Client
from .._connection import DEFAULT_ADDRESS
from .._errors import Error, JobError
from .._run import log
from .files import FORMATS
from .identity import check_same
from .job import Job
from .records import ReadOptions
from .source import Source
from .store import Store

# The flags that change the vectors.
_VECTOR_OPTIONS = ("prompt_name", "prompt", "truncation", "normalize", "dimensions", "dtype")


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to {2**31 - 1}, but got {text!r}")
    return int(text)


def _delimiter(text: str) -> str:
    text = "\t" if text in ("tab", "\\t") else text
    if len(text) != 1 or text in '" \r\n':
        raise argparse.ArgumentTypeError(
            f"expected `tab`, or one character but a quote or space; got {text!r}"
        )
    return text


def _encoding(text: str) -> str:
    try:
        "a".encode(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"expected an encoding such as cp1251, but got {text!r}") from None
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m fuseline")
    summary = "Embed a file or a folder of images into shards. Run the same command again to resume."
    embed = parser.add_subparsers(dest="command", required=True).add_parser(
        "embed", help=summary, description=summary, allow_abbrev=False
    )
    add = embed.add_argument
    add(
        "input",
        metavar="INPUT",
        type=Path,
        help="a text, CSV, JSON Lines or Parquet file, or a folder of images",
    )
    add("out", metavar="OUT", type=Path, help="a new or empty folder, or that of the job to resume")

    add = embed.add_argument_group("the input, where it is not found out rightly").add_argument
    add("--format", choices=FORMATS, help="default: by the file's name")
    add("--text-column", metavar="NAME", help="default: `text` or its like, or the only one")
    add("--id-column", metavar="NAME", help="default: `id` or `_id`, or else the number of the line or row")
    add("--encoding", type=_encoding, help="default: UTF-8, UTF-16, UTF-32 or Windows-1252")
    add("--delimiter", type=_delimiter, help="default: comma, semicolon, tab or bar")
    add("--no-header", dest="header", action="store_false", help="the columns are called 1, 2 and so on")
    add("--no-quotes", dest="quotes", action="store_false", help="quotes in a CSV file are ordinary text")

    add = embed.add_argument_group("the vectors").add_argument
    add("--model", help="needed where several models embed such inputs")
    add("--prompt-name", metavar="NAME", help="one of the model's prompts")
    add("--prompt", metavar="TEXT", help="put before each text")
    add("--truncation", choices=_options.TRUNCATIONS, help="the side to cut; `none` skips long texts")
    add("--normalize", action=argparse.BooleanOptionalAction, help="scale to unit length")
    add("--dimensions", metavar="N", type=_count, help="keep the first N values")
    add("--dtype", choices=_options.FORMATS, default="float32", help="default: %(default)s")

    add = embed.add_argument_group("the run, which may differ on resuming").add_argument
    add(
        "--server",
        metavar="HOST:PORT",
        default=DEFAULT_ADDRESS,
        help="default: %(default)s. With https:// before it, TLS. Its key goes in FUSELINE_API_KEY",
    )
    add("--tls-ca", metavar="FILE", help="who vouches for the server, in PEM; default: the system's list")
    add("--tls-cert", metavar="FILE", help="this client's certificate, for mutual TLS")
    add("--tls-key", metavar="FILE", help="the private key of --tls-cert")
    add("--shard-size", metavar="N", type=_count, default=10_000, help="records; default: %(default)s")
    add("--batch-size", metavar="N", type=_count, default=128, help="inputs in a call; default: %(default)s")
    add("--concurrency", metavar="N", type=_count, default=4, help="calls in flight; default: %(default)s")
    add(
        "--patience",
        metavar="SECONDS",
        type=float,
        default=3600,
        help="with the server; default: %(default)s",
    )
    return parser


def _say(text: str) -> None:
    tqdm.write(text, file=sys.stderr)  # Above the bar, if there is one.


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(record.getMessage())


def _embed(args: argparse.Namespace) -> None:
    reading = ReadOptions(
        **{field.name: getattr(args, field.name) for field in dataclasses.fields(ReadOptions)}
    )
    options = {name: getattr(args, name) for name in _VECTOR_OPTIONS}
    client = Client(
        args.server,
        tls_ca=args.tls_ca,
        tls_cert=args.tls_cert,
        tls_key=args.tls_key,
        batch_size=args.batch_size,
        concurrency=args.concurrency,
        patience=args.patience,
        wait_for_server=True,
        progress=False,
    )
    if not args.input.exists():  # Before a folder is made for it.
        raise JobError(f"{args.input} does not exist")
    with client, Store(args.out) as store:
        _say(f"Reading {args.input}")
        source = Source(args.input, reading)
        settings = ", ".join(f"{name} {value!r}" for name, value in source.settings.items())
        _say(f"{source.count:,} records: {settings}")
        if store.job:
            check_same("input", store.job["input"], source.identity)
            check_same("options", store.job["options"], options)
        tally = store.tally
        # A finished job needs no server, unless it is to say whether --model is the same.
        if tally.records < source.count or args.model:
            job = Job(client, source, store, args.model, options)
            if not store.job:
                described = {"name": args.input.resolve().name} | source.identity
                store.begin({"input": described, "options": options, "model": job.model})
            _say(f"Embedding {source.count - tally.records:,} of them with {job.model['name']}")
            job.run(args.shard_size)

    _say(f"{tally.records - tally.skipped:,} vectors are in {args.out}; {tally.truncated:,} are of cut texts")
    if tally.skipped:
        _say(f"{tally.skipped:,} records were skipped; see {args.out / 'shard-*' / 'skipped.jsonl'}")
    if tally.skipped == tally.records:
        raise JobError("no record could be embedded")


def main(arguments: list[str] | None = None) -> int:
    args = _parser().parse_args(arguments)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    log.addHandler(warnings := _Warnings())
    try:
        _embed(args)
    except (Error, OSError, ValueError) as error:
        _say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        _say("Stopped. Run the same command to resume.")
        return 130
    finally:
        log.removeHandler(warnings)
        signal.signal(signal.SIGTERM, previous)
    return 0
