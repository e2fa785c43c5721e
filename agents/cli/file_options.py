"""The flags of every command that reads an export."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

# Each flag's setting, placeholder and help.
FLAGS = {
    "asset": ("files__asset", "NAME", "Names the asset of a file with no asset column."),
    "timezone": ("timezone", "ZONE", "Zone of times that carry none, such as Europe/Berlin."),
    "time_column": ("files__time_column", "NAME", "The column of times."),
    "asset_column": ("files__asset_column", "NAME", "The column that names each row's asset."),
    "tag_column": ("files__tag_column", "NAME", "With one tag per line: the column of tags."),
    "value_column": ("files__value_column", "NAME", "With one tag per line: that of values."),
    "label_column": ("files__label_column", "NAME", "The column that marks known faults."),
    "ignore_columns": ("files__ignore_columns", "A,B*", "Columns that are not sensors."),
    "date_order": ("files__date_order", "dmy|mdy|ymd", "How to read a date such as 01/02/2026."),
    "time_format": ("files__time_format", "FORMAT", "A strftime format, for unusual times."),
    "decimal": ("files__decimal", ".|,", "The decimal mark, for numbers such as 1,234."),
    "sheet": ("files__sheet", "NAME", "The workbook's sheet."),
    "encoding": ("files__encoding", "NAME", "If not UTF-8, UTF-16 or Windows-1252."),
    "pattern": ("files__pattern", "PATTERN", "Maps tags to assets: 'Plant.{asset}.{sensor}'."),
    "tag_table": ("files__tag_table", "CSV", "Maps tags to assets: columns tag, asset, sensor."),
}


def with_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags to a command, which gets them as `file_flags` for `start(config, **flags)`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        flags = {setting: arguments.pop(name) for name, (setting, _, _) in FLAGS.items()}
        command(**arguments, file_flags=flags)

    own = inspect.signature(command, eval_str=True).parameters.values()
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in own if p.name != "file_flags"]
    for name, (_, metavar, text) in FLAGS.items():
        flag = "--" + name.replace("_", "-")
        option = typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Reading files")
        annotation = Annotated[str | None, option]
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, kind, default=None, annotation=annotation))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
